//! Values that are made when first asked for, and last while anybody holds them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use crate::local::Unpoison;

/// At most one value for each key.
pub struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Shared<K, V> {
    /// The value that somebody holds, or else a new one.
    pub fn of(&self, key: K) -> Arc<V>
    where
        V: Default,
    {
        let Ok(value) = self.get_or_open(key, || Ok::<_, Infallible>(V::default()));
        value
    }

    /// Other callers wait while it opens.
    pub(crate) fn get_or_open<E>(&self, key: K, open: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        let mut values = self.0.lock().unpoison();
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        let value = Arc::new(open()?);
        // Only when it would otherwise grow, so that this costs little for each entry.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
        }
        values.insert(key, Arc::downgrade(&value));
        Ok(value)
    }

    /// Those who hold such a value keep it, and others get a new one.
    pub(crate) fn forget(&self, is_stale: impl Fn(&K) -> bool) {
        self.0.lock().unpoison().retain(|key, _| !is_stale(key));
    }
}
