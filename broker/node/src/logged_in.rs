/// An extension of an HTTP response, by which a front end says that the request had a valid login.
/// Until then, the port keeps the connection only briefly.
#[derive(Clone, Copy, Debug)]
pub struct LoggedIn;
