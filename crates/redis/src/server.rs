//! What a Redis says about itself, and whether it is safe to keep history in.

use redis::{InfoDict, RedisError};

use super::unusable;

/// Scripts declare their flags, which Redis 7 introduced.
const OLDEST_VERSION: u32 = 7;

/// The facts that tell whether a Redis still has all that was written to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// Changes when it restarts. Empty if it does not say.
    pub run_id: String,
    /// Whether a restart loses nothing.
    pub is_durable: bool,
    /// Changes when it may have lost data without a restart: it was promoted, or it evicted keys.
    pub lineage: String,
    /// Whether it became the primary in place of another.
    pub was_promoted: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unfit {
    #[error("it is version {0}; Redis 7 or later, or Valkey, is needed")]
    Old(String),
    #[error("it is loading its data")]
    Loading,
    #[error("it is a replica; redis_url must lead to the primary")]
    Replica,
    #[error("its maxmemory-policy, {0}, may evict history with no gap announced; set it to noeviction")]
    Evicts(String),
    #[error("INFO does not give its maxmemory-policy; if that is noeviction, set redis.assume_noeviction = true")]
    UnknownPolicy,
}

impl Server {
    pub(super) fn judge(info: &InfoDict, syncs_always: bool, assume_noeviction: bool) -> Result<Self, Unfit> {
        let text = |key| info.get::<String>(key).unwrap_or_default();
        let version = text("redis_version");
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        if major.is_some_and(|major| major < OLDEST_VERSION) {
            return Err(Unfit::Old(version));
        }
        // Until it has loaded, it denies having an append-only file.
        if text("loading") == "1" {
            return Err(Unfit::Loading);
        }
        if text("role") == "slave" {
            return Err(Unfit::Replica);
        }
        let policy = text("maxmemory_policy");
        if policy.is_empty() && !assume_noeviction {
            return Err(Unfit::UnknownPolicy);
        }
        // The `volatile-` policies evict only keys with a time to live, and history has none.
        let spares_history = policy.is_empty() || policy == "noeviction" || policy.starts_with("volatile-");
        if !spares_history && text("maxmemory") != "0" {
            return Err(Unfit::Evicts(policy));
        }
        let evicted = if policy.starts_with("volatile-") { 0 } else { info.get("evicted_keys").unwrap_or(0u64) };
        // A promoted replica has only what had reached it, however it stores that.
        let was_promoted = text("second_repl_offset") != "-1";
        Ok(Self {
            run_id: text("run_id"),
            is_durable: syncs_always && text("aof_enabled") == "1" && !was_promoted && !text("run_id").is_empty(),
            lineage: format!("{}/{evicted}", text("master_replid2").trim_start_matches('0')),
            was_promoted,
        })
    }
}

/// How many replicas have acknowledged this primary's writes in the last two seconds. Each does so every second.
pub(super) fn following_replicas(info: &InfoDict) -> usize {
    let replicas = (0..).map_while(|index| info.get::<String>(&format!("slave{index}")));
    let has = |replica: &str, fact| replica.split(',').any(|field| field == fact);
    replicas.filter(|replica| has(replica, "state=online") && (has(replica, "lag=0") || has(replica, "lag=1"))).count()
}

/// Adds the fix to a refusal by Redis's access control.
pub(super) fn explain(error: RedisError) -> RedisError {
    match error.code() {
        Some("NOPERM") => unusable(format!("{error}; its ACL needs ~PREFIX* &PREFIX* +@all -@dangerous +info")),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEALTHY: &str = "redis_version:7.0.15\nrun_id:abc\nloading:0\nrole:master\nmaxmemory:100\n\
        maxmemory_policy:noeviction\nevicted_keys:0\naof_enabled:1\nsecond_repl_offset:-1\nmaster_replid2:000\n";

    fn judge(from: &str, to: &str) -> Result<Server, Unfit> {
        Server::judge(&InfoDict::new(&HEALTHY.replace(from, to)), true, false)
    }

    #[test]
    fn a_redis_that_may_lose_history_unseen_is_refused() {
        assert_eq!(judge("7.0.15", "6.2.14"), Err(Unfit::Old("6.2.14".into())));
        assert_eq!(judge("loading:0", "loading:1"), Err(Unfit::Loading));
        assert_eq!(judge("role:master", "role:slave"), Err(Unfit::Replica));
        assert_eq!(judge("noeviction", "allkeys-lfu"), Err(Unfit::Evicts("allkeys-lfu".into())));
        assert_eq!(judge("noeviction", "a-future-policy"), Err(Unfit::Evicts("a-future-policy".into())));
        assert_eq!(judge("maxmemory_policy", "hidden"), Err(Unfit::UnknownPolicy));
        assert!(judge("noeviction", "volatile-lru").is_ok());
        assert!(judge("100\nmaxmemory_policy:noeviction", "0\nmaxmemory_policy:allkeys-lru").is_ok());
    }

    #[test]
    fn a_redis_is_durable_only_if_it_shows_so() {
        assert!(judge("", "").unwrap().is_durable);
        for (from, to) in [("aof_enabled:1", "aof_enabled:0"), ("offset:-1", "offset:7"), ("run_id", "hidden")] {
            assert!(!judge(from, to).unwrap().is_durable, "{to}");
        }
    }

    #[test]
    fn a_replica_follows_only_while_it_is_online_and_acknowledging() {
        let replicas = "slave0:ip=a,state=online,offset=9,lag=1\nslave1:ip=b,state=online,offset=9,lag=12\n\
            slave2:ip=c,state=wait_bgsave,offset=0,lag=0\nslave3:ip=d,state=online,offset=9,lag=0,io-thread=0\n";
        assert_eq!(following_replicas(&InfoDict::new(replicas)), 2);
        assert_eq!(following_replicas(&InfoDict::new(HEALTHY)), 0);
    }

    #[test]
    fn a_promotion_or_an_eviction_changes_the_lineage() {
        let lineage = |from, to| judge(from, to).unwrap().lineage;
        assert_ne!(lineage("replid2:000", "replid2:0f1"), lineage("", ""));
        assert_ne!(lineage("evicted_keys:0", "evicted_keys:3"), lineage("", ""));
        assert_eq!(lineage("noeviction\nevicted_keys:0", "volatile-lru\nevicted_keys:3"), lineage("", ""));
    }
}
