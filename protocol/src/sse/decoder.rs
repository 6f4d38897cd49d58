//! Reads an event stream.
