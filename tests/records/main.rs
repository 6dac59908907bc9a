//! The commands that read, change and keep what the store holds.

mod audit;
mod backup;
mod sessions;
mod state;
mod trace;
mod usage;

use serde_json::Value;

/// One field of each item of a JSON list.
fn column(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
