//! What waits in a share group and why, as its status says it. What a group does not use is left out.

use std::collections::BTreeMap;

use guichet_admin::proto::{HoldUp, QueueFigures, Tenant};
use guichet_crds::{TenantRecords, Tenants};

use super::share_group::signed;
use crate::conditions::{Finding, Reason, sentence, shortened};

pub fn by_priority(figures: &QueueFigures) -> Option<BTreeMap<String, i64>> {
    let counts = &figures.available_by_priority;
    let shown = counts.iter().map(|(priority, count)| (priority.to_string(), signed(*count)));
    (!counts.is_empty()).then(|| shown.collect())
}

pub fn tenants(figures: &QueueFigures) -> Option<Tenants> {
    let show = |it: &Tenant| TenantRecords { name: it.label(), available: signed(it.available) };
    (figures.tenants > 0).then(|| Tenants {
        count: signed(figures.tenants),
        largest: figures.largest_tenants.iter().map(show).collect(),
    })
}

pub fn notes(figures: &QueueFigures) -> Option<Vec<String>> {
    let producers = (figures.produce_trouble.iter())
        .map(|trouble| format!("Producers wait, since {}", sentence(trouble)));
    let notes: Vec<_> = figures.hold_ups.iter().map(note).chain(producers).map(shortened).collect();
    (!notes.is_empty()).then_some(notes)
}

pub fn findings(figures: &QueueFigures) -> impl Iterator<Item = Finding> {
    let troubles = figures.hold_ups.iter().filter(|it| it.is_trouble);
    troubles.map(|it| Reason::QueueHeldUp.because(note(it)))
}

fn note(hold_up: &HoldUp) -> String {
    format!("Held up: {} {}", sentence(&hold_up.note), hold_up.advice)
}
