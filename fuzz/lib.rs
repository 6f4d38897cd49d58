//! What the fuzz targets share.

/// Cuts `bytes` into chunks of these sizes in turn, empty chunks included. What is left after 64 is the last chunk.
pub fn chunks(mut bytes: &[u8], sizes: [u8; 4]) -> Vec<&[u8]> {
    let mut chunks = Vec::new();
    for size in sizes.into_iter().cycle().take(64) {
        let (chunk, rest) = bytes.split_at(bytes.len().min(size.into()));
        chunks.push(chunk);
        bytes = rest;
    }
    chunks.push(bytes);
    chunks
}
