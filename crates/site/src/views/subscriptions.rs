use rackshare_api::view;
use rackshare_core::State;
use rackshare_core::model::{Subscription, Target};

pub(crate) fn subscription(state: &State, subscription: &Subscription) -> view::Subscription {
    let (email, webhook) = match &subscription.target {
        Target::Email { address } => (Some(address.clone()), None),
        Target::Webhook { origin, .. } => (None, Some(origin.clone())),
    };
    view::Subscription {
        id: subscription.id.0,
        name: subscription.name.to_string(),
        project: state.project_name(subscription.project).into(),
        email,
        webhook,
        events: subscription.events.iter().copied().collect(),
        waiting: state.notices_for(subscription.id).count(),
        problem: subscription.failure.clone(),
        secret: None,
    }
}
