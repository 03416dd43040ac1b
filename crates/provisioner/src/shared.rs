//! Values that are made when first asked for, and last while anybody holds them.

use crate::Locked;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

pub(crate) struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Default> Shared<K, V> {
    pub(crate) fn of(&self, key: K) -> Arc<V> {
        let mut values = self.0.locked();
        // Only when it would otherwise grow, so that this costs little for each entry.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
        }
        values.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::<V>::default();
            values.insert(key, Arc::downgrade(&value));
            value
        })
    }
}
