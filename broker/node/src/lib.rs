//! One broker: the state machines it hosts and the tasks that drive them.
