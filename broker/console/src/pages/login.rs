//! Shown in the place of any page, so that a shared link still leads there after the login.

use axum::response::Html;
use maud::html;

use crate::view::layout;

pub fn page() -> Html<String> {
    let body = html! {
        main.login {
            (layout::brand())
            form #login .card method="post" action="/login" data-then="reload" {
                h1 { "Log in" }
                label {
                    "User name"
                    input name="name" autocomplete="username" autocapitalize="none"
                        required autofocus;
                }
                label {
                    "Password"
                    input name="password" type="password" autocomplete="current-password" required;
                }
                output role="alert" {}
                button.primary { "Log in" }
            }
            p.aside { "Use the name and the password in the Secret of a BrokerUser." }
        }
    };
    layout::document("Log in", body)
}
