//! Which nodes suit one set of needs, worked out as they are asked about.

use super::fleet::Column;
use super::{Access, Needs};
use crate::filter::BUILT_IN;
use crate::model::Node;
use crate::{Filter, ProjectId, State};
use std::sync::Arc;

/// What judging a node by a filter costs, in looks at a lane.
const FILTER_COST: usize = 20;
/// Each takes a pass over all nodes when it is first used.
const MOST_COLUMNS: usize = 4;

/// A filter's answer for each combination of the values that it reads. A large site has few.
struct Answers {
    columns: Vec<Arc<Column>>,
    known: Vec<Option<bool>>,
}

impl Answers {
    /// None if the filter tells single nodes apart, so that nothing would be saved.
    fn new(filter: &Filter, state: &State) -> Option<Self> {
        let properties = filter.properties();
        if properties.len() > MOST_COLUMNS || properties.iter().any(|name| BUILT_IN.contains(&name.as_str())) {
            return None;
        }
        let columns: Vec<_> = properties.iter().map(|name| state.column(name)).collect();
        let count = columns.iter().try_fold(1_usize, |count, column| count.checked_mul(column.values.len() + 1))?;
        (count <= state.fleet().ranks.len()).then(|| Self { columns, known: vec![None; count] })
    }

    fn of(&mut self, track: usize) -> &mut Option<bool> {
        let digit = |place, column: &Arc<Column>| place * (column.values.len() + 1) + column.place(track);
        &mut self.known[self.columns.iter().fold(0, digit)]
    }
}

pub(super) struct Verdicts {
    project: ProjectId,
    needs: Arc<Needs>,
    /// None if it no longer makes sense, as when no node has its property any more.
    filter: Option<Filter>,
    answers: Option<Answers>,
    /// The place of the wanted value in its column, unless no node has it.
    alike: Option<(Arc<Column>, Option<usize>)>,
    pub known: Vec<Option<bool>>,
}

impl Verdicts {
    pub(super) fn new(state: &State, project: ProjectId, needs: &Arc<Needs>, tracks: usize) -> Self {
        let filter = Filter::new(needs.filter.as_deref(), state).ok();
        let alike = needs.alike.as_ref().map(|(property, value)| {
            let column = state.column(property);
            let place = column.values.binary_search(value).ok();
            (column, place)
        });
        let answers = filter.as_ref().and_then(|filter| Answers::new(filter, state));
        Self { project, needs: needs.clone(), filter, answers, alike, known: vec![None; tracks] }
    }

    pub(super) fn access(&self) -> Access {
        self.needs.access
    }

    /// What depends on the time, of a node that suits.
    pub(super) fn admits(&self, state: &State, node: &Node, span: super::Span) -> bool {
        match self.needs.access {
            Access::Under(offer, turnaround) => {
                state.supplies(&state.offers[offer], node, span.less_turnaround(turnaround))
            }
            Access::Free | Access::Undecided => state.is_unencumbered(node, span),
        }
    }

    /// `track` is the node's place in order of id.
    pub(super) fn judge(&mut self, state: &State, track: usize, node: &Node, effort: &mut usize) -> bool {
        let Self { project, needs, filter, answers, alike, .. } = self;
        let mut evaluate = || {
            *effort += needs.filter.as_ref().map_or(0, |filter| FILTER_COST.max(filter.len() / 2));
            filter.as_ref().is_some_and(|filter| filter.matches(node, state))
        };
        // In this order most verdicts need no look at the node itself, which is rarely in the processor's cache.
        alike.as_ref().is_none_or(|(column, wanted)| Some(column.place(track)) == *wanted)
            && match answers {
                Some(answers) => *answers.of(track).get_or_insert_with(evaluate),
                None => evaluate(),
            }
            && match needs.access {
                Access::Free => state.fleet().is_all_open || node.is_open_to(*project),
                Access::Under(offer, _) => state.index.exchange.listed.contains(&(node.id, offer)),
                Access::Undecided => true,
            }
            && (needs.cabled_nics <= 1 || node.cabled().count() >= needs.cabled_nics)
            && (needs.bios.is_empty() || state.machines[node.id].takes_bios(needs.bios.iter()))
            && needs.boots.is_none_or(|boots| state.can_boot(node, boots))
            && (!needs.attestable || state.is_attestable(node))
            && (needs.shunned.is_empty() || !needs.shunned.contains(&node.id))
    }
}
