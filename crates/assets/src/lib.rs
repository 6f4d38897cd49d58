//! Tabwire's browser files: the worker, the page script, the tombstone, the console and the demo.
//!
//! The build script compiles the gateway and assembles them, so a Rust toolchain is all that a build needs.

#[cfg(feature = "serve")]
mod serve;

#[cfg(feature = "serve")]
pub use serve::StaticFile;

/// One file, ready to serve.
#[derive(Clone, Copy, Debug)]
pub struct Asset {
    /// Relative, with forward slashes: `sw.js`, `console/index.html`.
    pub path: &'static str,
    pub content_type: &'static str,
    pub body: &'static [u8],
}

/// Every browser file.
pub static ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));
