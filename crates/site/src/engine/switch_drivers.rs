//! One driver for each switch, so that the reconciler, `doctor` and `switch show` share its session.

use super::Engine;
use rackshare_core::model::Switch;
use rackshare_core::{State, SwitchId};
use rackshare_hardware as hardware;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

type Drivers = BTreeMap<SwitchId, (Switch, Arc<dyn hardware::Switch>)>;

#[derive(Default)]
pub(super) struct Kept(Mutex<Drivers>);

fn same_login(one: &Switch, other: &Switch) -> bool {
    (&one.url, &one.user, &one.secret, &one.host_key) == (&other.url, &other.user, &other.secret, &other.host_key)
}

impl Engine {
    fn kept_drivers(&self) -> MutexGuard<'_, Drivers> {
        self.switch_drivers.0.lock().expect("nothing panics with the lock")
    }

    pub(crate) fn switch_driver(&self, switch: &Switch) -> hardware::Result<Arc<dyn hardware::Switch>> {
        let mut kept = self.kept_drivers();
        if let Some((_, driver)) = kept.get(&switch.id).filter(|(known, _)| same_login(known, switch)) {
            return Ok(driver.clone());
        }
        let unseal = |sealed: &_| self.world.keys.open(switch.id.0, sealed);
        let driver: Arc<dyn hardware::Switch> = hardware::switch(switch, unseal, &self.world.simulator)?.into();
        kept.insert(switch.id, (switch.clone(), driver.clone()));
        Ok(driver)
    }

    /// Ends the sessions of switches that are gone or have another login.
    pub(super) fn forget_old_switch_drivers(&self, state: &State) {
        self.kept_drivers().retain(|id, (known, _)| state.switches.get(*id).is_some_and(|now| same_login(known, now)));
    }
}
