//! The admin API, which the operator and the command line call.

mod audit;
mod queues;
mod recovery;
mod service;
mod share_groups;
mod tenants;
mod users;

pub(crate) use audit::actor;
pub(crate) use queues::{QueuesService, queues_service};
pub(crate) use service::{Service as AdminService, admin_service};
