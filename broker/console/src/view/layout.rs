//! What every page has around its content.

use std::time::Duration;

use axum::response::{Html, IntoResponse, Response};
use guichet_admin::text::printable;
use guichet_on_call::OnCall;
use maud::{DOCTYPE, Markup, html};

use super::format::instant;
use crate::Console;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Queues,
    DeadLetters,
    Topics,
    ConsumerGroups,
    Brokers,
}

const SECTIONS: [(Section, &str, &str); 5] = [
    (Section::Queues, "/", "Queues"),
    (Section::DeadLetters, "/dead-letters", "Dead letters"),
    (Section::Topics, "/topics", "Topics"),
    (Section::ConsumerGroups, "/consumer-groups", "Consumer groups"),
    (Section::Brokers, "/brokers", "Brokers"),
];

pub struct Page<'a> {
    pub section: Section,
    pub title: &'a str,
    /// How old its figures are, if the script is to keep it up to date.
    pub live: Option<Duration>,
    pub content: Markup,
}

impl Page<'_> {
    pub fn render(self, console: &Console, viewer: &OnCall) -> Response {
        let broker = &console.broker;
        let body = html! {
            (top_bar(viewer, Some(self.section)))
            div #stale .banner.trouble role="alert" hidden {}
            main #main tabindex="-1" data-age-ms=[self.live.map(|age| age.as_millis())] {
                div {
                    @if !broker.readiness.is_current() {
                        p.callout.trouble {
                            "Broker " (broker.id().0) " has lost touch with the metadata's leader, \
                             so names and settings here may be out of date."
                        }
                    }
                }
                (self.content)
                footer {
                    "Broker " (broker.id().0) " · Guichet " (env!("CARGO_PKG_VERSION")) " · "
                    (instant(broker.process.now().unix_ms))
                }
            }
            div #toast role="status" {}
        };
        document(self.title, body).into_response()
    }
}

pub fn document(title: &str, body: Markup) -> Html<String> {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · Guichet" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                script type="module" src="/assets/console.js" {}
            }
            body {
                noscript {
                    p.banner.notable { "The console needs JavaScript to update and to act." }
                }
                (body)
            }
        }
    };
    Html(markup.into_string())
}

pub fn brand() -> Markup {
    html! {
        a.brand href="/" { img src="/assets/icon.svg" alt="" width="26" height="26"; "Guichet" }
    }
}

pub fn top_bar(viewer: &OnCall, current: Option<Section>) -> Markup {
    let is_shown =
        |it: &(Section, &str, &str)| it.0 != Section::Brokers || viewer.may_see_brokers();
    html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            (brand())
            nav aria-label="Sections" {
                @for (section, path, name) in SECTIONS.into_iter().filter(is_shown) {
                    a href=(path) aria-current=[(Some(section) == current).then_some("page")] {
                        (name)
                    }
                }
            }
            div.session {
                span #pulse {}
                @if let Some(user) = viewer.user_name() {
                    span.user { (printable(user)) }
                    form method="post" action="/logout" data-then="reload" {
                        button.small { "Log out" }
                    }
                }
            }
        }
    }
}
