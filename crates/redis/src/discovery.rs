//! Finds the primaries: the server in the URL, the one that Sentinel names, or those of a Redis Cluster.
//!
//! The `redis` crate's cluster connection is not used, because it reconnects and follows redirections unseen. A node
//! must know when another server answers, and must not run a script on a slot that has half moved.

use std::{collections::VecDeque, ops::RangeInclusive};

use redis::{
    Client, ConnectionAddr, ConnectionInfo, InfoDict, RedisResult, TlsMode, Value,
    aio::MultiplexedConnection,
    from_redis_value_ref,
    sentinel::{Sentinel, SentinelNodeConnectionInfo},
};

use super::{connect, server::explain, unusable};

const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;

type Address = (String, u16);

/// A run of hash slots, and the primary that serves it.
pub struct Shard {
    pub slots: RangeInclusive<u16>,
    pub primary: ConnectionInfo,
}

pub enum Discovery {
    /// Not yet known to be one server or a Redis Cluster.
    Seeded(Nodes),
    Single(ConnectionInfo),
    Cluster(Nodes),
    Sentinel {
        sentinels: Sentinel,
        name: String,
        settings: SentinelNodeConnectionInfo,
    },
}

impl Discovery {
    pub fn seeded(server: ConnectionInfo, seeds: Vec<Address>) -> Self {
        let others = seeds.into_iter().map(|seed| at(&server, seed));
        let seeds: Vec<_> = [server.clone()].into_iter().chain(others).collect();
        Self::Seeded(Nodes { known: seeds.iter().cloned().collect(), seeds, connection: None })
    }

    pub fn sentinel(sentinels: Vec<ConnectionInfo>, name: &str, server: &ConnectionInfo) -> RedisResult<Self> {
        let mut settings = SentinelNodeConnectionInfo::default()
            .set_redis_connection_info(server.redis_settings().clone())
            .set_tcp_settings(server.tcp_settings().clone());
        if matches!(server.addr(), ConnectionAddr::TcpTls { .. }) {
            settings = settings.set_tls_mode(TlsMode::Secure);
        }
        Ok(Self::Sentinel { sentinels: Sentinel::build(sentinels)?, name: name.into(), settings })
    }

    pub async fn shards(&mut self) -> RedisResult<Vec<Shard>> {
        let only = |primary: &ConnectionInfo| vec![Shard { slots: ALL_SLOTS, primary: primary.clone() }];
        loop {
            match self {
                Self::Seeded(nodes) => {
                    let is_cluster = nodes.is_cluster().await.inspect_err(|_| nodes.try_another())?;
                    *self = if is_cluster { Self::Cluster(nodes.clone()) } else { Self::Single(nodes.single()?) };
                }
                Self::Single(primary) => return Ok(only(primary)),
                Self::Cluster(nodes) => return nodes.shards().await.inspect_err(|_| nodes.try_another()),
                Self::Sentinel { sentinels, name, settings } => {
                    let primary = sentinels.async_master_for(name, Some(settings)).await;
                    let primary = primary.map_err(|error| unusable(format!("no primary named {name:?}: {error}")))?;
                    return Ok(only(primary.get_connection_info()));
                }
            }
        }
    }
}

/// The nodes of a Redis Cluster that can be asked about it.
#[derive(Clone)]
pub struct Nodes {
    seeds: Vec<ConnectionInfo>,
    /// The first is the one being asked.
    known: VecDeque<ConnectionInfo>,
    connection: Option<MultiplexedConnection>,
}

impl Nodes {
    async fn is_cluster(&mut self) -> RedisResult<bool> {
        let mut connection = self.connection().await?;
        let info: InfoDict = redis::cmd("INFO").arg("cluster").query_async(&mut connection).await.map_err(explain)?;
        Ok(info.get("cluster_enabled") == Some(1))
    }

    fn single(&self) -> RedisResult<ConnectionInfo> {
        match self.seeds.as_slice() {
            [server] => Ok(server.clone()),
            _ => Err(unusable("redis.seeds is set, but this Redis is not a Redis Cluster")),
        }
    }

    async fn shards(&mut self) -> RedisResult<Vec<Shard>> {
        let mut connection = self.connection().await?;
        let asked = self.known[0].clone();
        let mut questions = redis::pipe();
        questions.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
        let (info, rows): (InfoDict, Vec<Vec<Value>>) = questions.query_async(&mut connection).await?;
        // A node that is cut off from the majority says so, and its map may be out of date.
        if info.get::<String>("cluster_state").as_deref() != Some("ok") {
            return Err(unusable(format!("{} says that the Redis Cluster is down", asked.addr())));
        }
        let mut shards = Vec::new();
        let mut members = self.seeds.clone();
        for row in &rows {
            let [first, last, primary, replicas @ ..] = row.as_slice() else {
                return Err(unusable("CLUSTER SLOTS named a slot with no primary"));
            };
            let primary = member(&asked, primary)?;
            members.push(primary.clone());
            members.extend(replicas.iter().filter_map(|replica| member(&asked, replica).ok()));
            shards.push(Shard { slots: from_redis_value_ref(first)?..=from_redis_value_ref(last)?, primary });
        }
        self.known.truncate(1);
        for member in members {
            if self.known.iter().all(|known| known.addr() != member.addr()) {
                self.known.push_back(member);
            }
        }
        Ok(shards)
    }

    async fn connection(&mut self) -> RedisResult<MultiplexedConnection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => connect(&Client::open(self.known[0].clone())?).await?,
        };
        Ok(self.connection.insert(connection).clone())
    }

    fn try_another(&mut self) {
        self.connection = None;
        self.known.rotate_left(1);
    }
}

/// Reads a node of `CLUSTER SLOTS`. An empty host means that of the node which was asked.
fn member(asked: &ConnectionInfo, node: &Value) -> RedisResult<ConnectionInfo> {
    let Some([host, port, ..]) = node.as_sequence() else {
        return Err(unusable("CLUSTER SLOTS named a node with no address"));
    };
    let host = from_redis_value_ref::<Option<String>>(host)?.filter(|host| !host.is_empty());
    let host = match (host, asked.addr()) {
        (Some(host), _) => host,
        (None, ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. }) => host.clone(),
        (None, _) => return Err(unusable("a Redis Cluster cannot be reached by a Unix socket")),
    };
    Ok(at(asked, (host, from_redis_value_ref(port)?)))
}

/// The same credentials and TLS, at another address.
fn at(server: &ConnectionInfo, (host, port): Address) -> ConnectionInfo {
    let address = match server.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    };
    server.clone().set_addr(address)
}
