//! A long list, filtered by name and cut into pages.

use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::format::number;
use super::{links, parts};

const ROWS: usize = 50;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Listing {
    /// Occurs in the name, in any case.
    q: Option<String>,
    pub sort: Option<String>,
    page: Option<usize>,
}

impl Listing {
    pub fn admits(&self, name: &str) -> bool {
        self.filter().is_none_or(|text| name.to_lowercase().contains(&text.to_lowercase()))
    }

    pub fn filter_box(&self, path: &str, what: &str) -> Markup {
        html! {
            form.filter role="search" action=(path) data-filter {
                input type="search" name="q" value=[&self.q] autocomplete="off"
                    placeholder={ "Filter " (what) } aria-label={ "Filter " (what) };
                kbd aria-hidden="true" { "/" }
            }
        }
    }

    /// A column's heading, which sorts by it or goes back to the usual order.
    pub fn sorter(&self, path: &str, key: &str, label: &str) -> Markup {
        let is_current = self.sort.as_deref() == Some(key);
        let sorted = Self { sort: (!is_current).then(|| key.into()), page: None, ..self.clone() };
        html! {
            th.number aria-sort=[is_current.then_some("descending")] {
                a href=(links::to(path, sorted)) { (label) }
            }
        }
    }

    /// `table` gets the rows of this page. `empty` is for a list that has none without a filter.
    pub fn show<T>(
        &self,
        path: &str,
        rows: &[T],
        empty: Markup,
        table: impl FnOnce(&[T]) -> Markup,
    ) -> Markup {
        if rows.is_empty() {
            let unmatched = || parts::empty("Nothing matches", html! { "No name has that text." });
            return html! { div.card { (self.filter().map_or(empty, |_| unmatched())) } };
        }
        let pages = rows.len().div_ceil(ROWS);
        let page = self.page.unwrap_or(1).clamp(1, pages);
        let (first, end) = ((page - 1) * ROWS, rows.len().min(page * ROWS));
        let link = |page| links::to(path, Self { page: Some(page), ..self.clone() });
        html! {
            div.card {
                (table(&rows[first..end]))
                @if pages > 1 {
                    nav.pager aria-label="Pages" {
                        span {
                            (number(first as u64 + 1)) "–" (number(end as u64))
                            " of " (number(rows.len() as u64))
                        }
                        @if page > 1 { a.button.small href=(link(page - 1)) { "Previous" } }
                        @if page < pages { a.button.small href=(link(page + 1)) { "Next" } }
                    }
                }
            }
        }
    }

    fn filter(&self) -> Option<&str> {
        self.q.as_deref().map(str::trim).filter(|text| !text.is_empty())
    }
}
