use std::collections::BTreeMap;

use bytes::Bytes;
use guichet_model::{Now, Offset};

use super::*;
use crate::{Lane, TenantHash};

#[derive(Default)]
struct Disk {
    file: BTreeMap<PageId, Bytes>,
    is_full: bool,
    now: Now,
}

impl Disk {
    fn carry_out(&mut self, paging: &Paging) -> Paged {
        self.file.extend(paging.writes.iter().filter(|_| !self.is_full).cloned());
        let written = if self.is_full { Err("no room".into()) } else { Ok(()) };
        Paged { written, read: Ok(paging.reads.iter().map(|id| self.file[id].clone()).collect()) }
    }

    fn serve(&mut self, pages: &mut Pages) {
        while let Some(paging) = pages.take_paging(self.now) {
            let paged = self.carry_out(&paging);
            pages.paged(&paging, paged, self.now).unwrap();
        }
    }

    fn drain(&mut self, queue: &mut PagedQueue, pages: &mut Pages) -> Vec<Waiting> {
        let mut taken = Vec::new();
        loop {
            match queue.first(pages) {
                First::Is(entry) => {
                    taken.push(entry);
                    queue.pop();
                }
                First::Loading => self.serve(pages),
                First::Empty => return taken,
            }
        }
    }
}

fn entries(numbers: std::ops::Range<Offset>) -> Vec<Waiting> {
    let entry = |n: Offset| {
        let tenant = (n % 3 == 0).then(|| TenantHash::of(&n.to_le_bytes()));
        let lane = Lane { priority: (n % 10) as u8, tenant };
        Waiting::new(3 * n..3 * n + 1 + n % 2, n * 7_919 % 20_011, lane)
    };
    numbers.map(entry).collect()
}

fn queue_of(entries: &[Waiting], pages: &mut Pages) -> PagedQueue {
    let mut queue = PagedQueue::default();
    entries.iter().for_each(|entry| queue.push(*entry, pages));
    queue
}

#[test]
fn a_queue_comes_back_from_the_disk_in_order_and_frees_its_pages() {
    let (mut disk, mut pages, all) = (Disk::default(), Pages::default(), entries(0..20_000));
    let mut queue = queue_of(&all, &mut pages);
    disk.serve(&mut pages);
    assert!(disk.file.len() > 100 && disk.file.values().all(|page| page.len() <= PAGE_BYTES));
    assert_eq!(disk.drain(&mut queue, &mut pages), all);
    assert!(!pages.has_file() && pages.owners == 0);
}

#[test]
fn a_place_is_not_used_again_while_it_is_being_written() {
    let (mut disk, mut pages) = (Disk::default(), Pages::default());
    let mut first = queue_of(&entries(0..10_000), &mut pages);
    let paging = pages.take_paging(disk.now).unwrap();
    first.clear(&mut pages);
    let later = entries(10_000..20_000);
    let mut second = queue_of(&later, &mut pages);
    pages.paged(&paging, disk.carry_out(&paging), disk.now).unwrap();
    assert_eq!(disk.drain(&mut second, &mut pages), later);
}

#[test]
fn a_full_disk_loses_nothing_and_is_tried_again() {
    let mut disk = Disk { is_full: true, ..Disk::default() };
    let (mut pages, all) = (Pages::default(), entries(0..10_000));
    let mut queue = queue_of(&all, &mut pages);
    disk.serve(&mut pages);
    assert_eq!((pages.trouble(), pages.next_wake_ms()), (Some("no room"), Some(1_000)));
    (disk.is_full, disk.now) = (false, disk.now.plus_ms(1_000));
    disk.serve(&mut pages);
    assert!(pages.trouble().is_none() && !disk.file.is_empty());
    assert_eq!(disk.drain(&mut queue, &mut pages), all);
}

#[test]
fn timers_fire_in_order_but_for_those_whose_records_have_left() {
    let (mut disk, mut pages, mut timers) = (Disk::default(), Pages::default(), Timers::default());
    let mut all = entries(0..60_000);
    for chunk in all.chunks(4_000) {
        chunk.iter().for_each(|entry| timers.push(*entry));
        let left_below = if chunk[0].offsets().start < 60_000 { 0 } else { 24_000 };
        timers.spill_if_full(&mut pages, |offsets| offsets.end > left_below);
        disk.serve(&mut pages);
    }
    let mut fired = Vec::new();
    for unix_ms in (0..21_000).step_by(1_000).chain([i64::MAX]) {
        let before = fired.len();
        while timers.may_have_due(unix_ms) {
            fired.extend(std::iter::from_fn(|| timers.pop_due(unix_ms, &mut pages)));
            disk.serve(&mut pages);
            timers.after_paging(&mut pages);
        }
        assert!(fired[before..].iter().all(|it| it.time_ms <= unix_ms));
        fired[before..].sort();
    }
    all.drain(..8_000);
    all.sort();
    assert!(fired == all && !disk.file.is_empty() && !pages.has_file());
}
