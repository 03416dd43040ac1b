//! Expiry, which a running site cannot be made to wait for.

use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::DiskState;
use rackshare_core::request::NewImage;
use rackshare_core::{Actor, Context, Credential, Digest, Sealed, Sealer, Secret, Settings, State, Txn};

struct NoSecrets;

impl Sealer for NoSecrets {
    fn seal(&self, _: uuid::Uuid, _: &Secret) -> Sealed {
        unreachable!("this test has none")
    }
}

fn at_hour<T>(state: &mut State, hour: u8, command: impl FnOnce(&mut Txn, &Actor) -> T) -> T {
    let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour.into());
    let settings = Settings { boot_stall: SignedDuration::from_mins(10), observe_only: false };
    let mut txn = Txn::new(state, Context { now, entropy: (u128::from(hour) + 1) << 40, sealer: &NoSecrets, settings });
    txn.open_site();
    txn.tick();
    let token = Digest("operator".into());
    txn.local_token(Credential::Operator, |_| token.clone());
    let actor = txn.sign_in(&token, None).unwrap();
    let result = command(&mut txn, &actor);
    *state = txn.finish().state;
    result
}

#[test]
fn an_upload_expires_a_day_after_it_was_last_worked_on() {
    let begin = |txn: &mut Txn, actor: &Actor, name: &str| {
        txn.begin_upload(actor, &NewImage { name: name.into(), ..NewImage::default() }).unwrap().id
    };
    let mut state = State::default();
    let images = at_hour(&mut state, 0, |txn, actor| ["left", "resumed", "done"].map(|name| begin(txn, actor, name)));
    at_hour(&mut state, 23, |txn, actor| {
        assert_eq!(begin(txn, actor, "resumed"), images[1]);
        txn.upload_stored(images[2], 512, None, Default::default()).unwrap();
    });
    let mut states_at = |hour| at_hour(&mut state, hour, |txn, _| images.map(|image| txn.disks[image].state));
    assert_eq!(states_at(24), [DiskState::Deleting, DiskState::Uploading, DiskState::Ready]);
    assert_eq!(states_at(47), [DiskState::Deleting, DiskState::Deleting, DiskState::Ready]);
}
