//! The proxy's chunk decoder reads the same data as hyper's, and calls the same bodies complete.
#![no_main]

// The files stand alone, which spares building the proxy.
#[allow(dead_code)]
#[path = "../../proxy/src/upstream/chunked.rs"]
mod chunked;
#[path = "../../proxy/src/upstream/chunked_oracle.rs"]
mod chunked_oracle;

use libfuzzer_sys::fuzz_target;
use tabwire_fuzz::chunks;
use tokio::runtime::Builder;

fuzz_target!(|input: ([u8; 4], &[u8])| {
    let (sizes, wire) = input;
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(chunked_oracle::assert_agreement(&chunks(wire, sizes)));
});
