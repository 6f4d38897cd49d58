//! The keys that a running node cannot change.

use super::Config;

impl Config {
    /// Gives those keys their running values, and names the ones that differed.
    pub fn keep_fixed_keys(&mut self, running: &Self) -> Vec<&'static str> {
        let mut differing = vec![
            keep("listen", &mut self.listen, &running.listen),
            keep("data_dir", &mut self.data_dir, &running.data_dir),
            keep("redis_url", &mut self.redis_url, &running.redis_url),
            keep("[redis]", &mut self.redis, &running.redis),
            keep("log_format", &mut self.log_format, &running.log_format),
            keep("[history]", &mut self.history, &running.history),
        ];
        // A certificate can be replaced, but the port cannot start or stop speaking TLS.
        if self.tls.is_some() != running.tls.is_some() {
            differing.push(keep("[tls]", &mut self.tls, &running.tls));
        }
        // Its targets can change, but the node's own routes cannot move to or from `/_tabwire/`.
        if self.proxy.is_some() != running.proxy.is_some() {
            differing.push(keep("[proxy]", &mut self.proxy, &running.proxy));
        }
        differing.into_iter().flatten().collect()
    }
}

fn keep<T: Clone + PartialEq>(key: &'static str, wanted: &mut T, running: &T) -> Option<&'static str> {
    (std::mem::replace(wanted, running.clone()) != *running).then_some(key)
}
