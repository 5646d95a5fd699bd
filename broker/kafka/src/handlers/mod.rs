//! One module per API, or per family of APIs. `crate::apis` lists them.

pub(crate) mod api_versions;

// Records.

// Share consumers.

// Groups.

// Administration.

use crate::Context;

/// Runs once for each connection that ends, after its last handler has returned or been dropped.
pub(crate) fn disconnected(_context: &Context) {}
