use std::collections::VecDeque;

use super::{PAGE_BYTES, PageId, Pages, Waiting};
use crate::Offsets;
use crate::offset_set::OffsetSet;

/// First in, first out. It keeps its first and last page, and gives those between to [`Pages`], so it
/// must be [cleared](Self::clear) before it is dropped.
#[derive(Debug, Default)]
pub struct PagedQueue {
    front: Vec<u8>,
    /// How much of `front` has been taken.
    taken: usize,
    rest: Option<Box<Rest>>,
}

#[derive(Debug, Default)]
struct Rest {
    pages: VecDeque<PageId>,
    back: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum First<T> {
    Is(T),
    /// Ask again after the next paging.
    Loading,
    Empty,
}

impl<T> First<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> First<U> {
        match self {
            Self::Is(first) => First::Is(change(first)),
            Self::Loading => First::Loading,
            Self::Empty => First::Empty,
        }
    }
}

fn has_room(page: &[u8]) -> bool {
    page.len() + Waiting::MAX_BYTES <= PAGE_BYTES
}

fn entries(mut page: &[u8]) -> impl Iterator<Item = Waiting> {
    std::iter::from_fn(move || Waiting::decode(&mut page))
}

impl PagedQueue {
    pub fn push(&mut self, entry: Waiting, pages: &mut Pages) {
        if self.rest.is_none() {
            if self.taken >= self.front.len() / 2 {
                self.front.drain(..std::mem::take(&mut self.taken));
            }
            if has_room(&self.front) {
                return entry.encode(&mut self.front);
            }
            pages.owners += 1;
        }
        let rest = self.rest.get_or_insert_default();
        entry.encode(&mut rest.back);
        if !has_room(&rest.back) {
            self.close_page(pages);
        }
    }

    /// Gives up the last page, though it has room.
    pub fn close_page(&mut self, pages: &mut Pages) {
        if let Some(rest) = self.rest.as_mut().filter(|it| !it.back.is_empty()) {
            let id = pages.add(std::mem::take(&mut rest.back).into());
            rest.pages.push_back(id);
            if rest.pages.len() == 1 {
                pages.want(id);
            }
        }
    }

    pub fn first(&mut self, pages: &mut Pages) -> First<Waiting> {
        if self.taken == self.front.len()
            && let Some(rest) = &mut self.rest
        {
            self.front = match rest.pages.front() {
                Some(&id) => {
                    let Some(page) = pages.take(id) else { return First::Loading };
                    rest.pages.pop_front();
                    page.into()
                }
                None => std::mem::take(&mut rest.back),
            };
            self.taken = 0;
            rest.pages.iter().take(pages.read_ahead()).for_each(|&id| pages.want(id));
            if rest.pages.is_empty() && rest.back.is_empty() {
                self.rest = None;
                pages.owners -= 1;
            }
        }
        self.in_front().next().map_or(First::Empty, First::Is)
    }

    /// The first records that are in `set`. Drops the entries before theirs.
    pub fn first_within(&mut self, set: &OffsetSet, pages: &mut Pages) -> First<Offsets> {
        loop {
            match self.first(pages) {
                First::Is(entry) => match set.first_within(entry.offsets()) {
                    Some(run) => return First::Is(run),
                    None => self.pop(),
                },
                First::Loading => return First::Loading,
                First::Empty => return First::Empty,
            }
        }
    }

    /// Drops the entry that [`first`](Self::first) has just given.
    pub fn pop(&mut self) {
        let mut unread = &self.front[self.taken..];
        Waiting::decode(&mut unread);
        self.taken = self.front.len() - unread.len();
    }

    /// What is left of the first page.
    pub fn in_front(&self) -> impl Iterator<Item = Waiting> {
        entries(&self.front[self.taken..])
    }

    /// The entries up to the first page that is not at hand.
    pub fn in_memory<'a>(&'a self, pages: &'a Pages) -> impl Iterator<Item = Waiting> {
        let later = self.rest.iter().flat_map(|rest| {
            rest.pages.iter().map(|&id| pages.peek(id)).chain([Some(&rest.back[..])])
        });
        self.in_front().chain(later.map_while(|page| page).flat_map(entries))
    }

    pub fn clear(&mut self, pages: &mut Pages) {
        if let Some(rest) = std::mem::take(self).rest {
            rest.pages.into_iter().for_each(|id| pages.discard(id));
            pages.owners -= 1;
        }
    }
}
