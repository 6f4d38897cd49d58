//! The store of a cluster. Each method is one run of a Lua script, whose first part, `state.lua`, lists the keys.

mod backup;
mod receipts;
mod script;
mod store;

pub use self::store::RedisStore;
