mod admin;
mod on_call;
mod peers;
mod support;
