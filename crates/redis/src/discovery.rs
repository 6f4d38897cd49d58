//! Finds the primaries: the server in the URL, the one that Sentinel names, or those of a Redis Cluster.
//!
//! The `redis` crate's cluster connection is not used, because it reconnects and follows redirections unseen. A node
//! must know when another server answers, and must not run a script on a slot that has half moved. Nor is its Sentinel
//! client, which connects afresh for each question, and needs `ROLE`, a command that Redis counts as dangerous.

use std::{collections::VecDeque, ops::RangeInclusive};

use redis::{
    Client, ConnectionAddr, ConnectionInfo, InfoDict, RedisResult, Value, aio::MultiplexedConnection,
    from_redis_value_ref,
};
use tokio::time::Instant;

use super::{connect, server::explain, unusable};

const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;

type Address = (String, u16);

/// A run of hash slots, and the primary that serves it.
pub struct Shard {
    pub slots: RangeInclusive<u16>,
    pub primary: ConnectionInfo,
}

pub struct Layout {
    pub shards: Vec<Shard>,
    /// When this was so, if it comes from a server that would have heard of a failover.
    pub confirmed_at: Option<Instant>,
}

/// Who decides which server is a primary.
#[derive(Clone, Copy, PartialEq)]
pub enum Chooser {
    /// Whoever points the address in `redis_url` at a server.
    Address,
    /// The Sentinels, or the members of a Redis Cluster.
    Election,
}

pub enum Discovery {
    /// Not yet known to be one server or a Redis Cluster.
    Seeded(Nodes),
    Single(ConnectionInfo),
    Cluster(Nodes),
    Sentinel {
        sentinels: Nodes,
        name: String,
        /// Has the primary's credentials and TLS.
        template: ConnectionInfo,
    },
}

impl Discovery {
    pub fn seeded(server: ConnectionInfo, seeds: Vec<Address>) -> Self {
        let others = seeds.into_iter().map(|seed| at(&server, seed));
        Self::Seeded(Nodes::new([server.clone()].into_iter().chain(others).collect()))
    }

    pub fn sentinel(sentinels: Vec<ConnectionInfo>, name: String, template: ConnectionInfo) -> Self {
        Self::Sentinel { sentinels: Nodes::new(sentinels), name, template }
    }

    pub fn chooser(&self) -> Chooser {
        if matches!(self, Self::Single(_)) { Chooser::Address } else { Chooser::Election }
    }

    pub async fn layout(&mut self) -> RedisResult<Layout> {
        loop {
            match self {
                Self::Seeded(nodes) => {
                    let is_cluster = nodes.is_cluster().await.inspect_err(|_| nodes.try_another())?;
                    *self = if is_cluster { Self::Cluster(nodes.clone()) } else { Self::Single(nodes.single()?) };
                }
                Self::Single(primary) => return Ok(Layout::of_one(primary.clone(), None)),
                Self::Cluster(nodes) => return nodes.ask_cluster().await.inspect_err(|_| nodes.try_another()),
                Self::Sentinel { sentinels, name, template } => {
                    let layout = sentinels.ask_sentinels(name, template).await;
                    return layout.map_err(|error| unusable(format!("no primary named {name:?}: {error}")));
                }
            }
        }
    }
}

impl Layout {
    fn of_one(primary: ConnectionInfo, confirmed_at: Option<Instant>) -> Self {
        Self { shards: vec![Shard { slots: ALL_SLOTS, primary }], confirmed_at }
    }
}

/// The servers that can be asked about the primaries. One is asked, on one connection, for as long as it answers.
#[derive(Clone)]
pub struct Nodes {
    seeds: Vec<ConnectionInfo>,
    /// The first is the one being asked.
    known: VecDeque<ConnectionInfo>,
    connection: Option<MultiplexedConnection>,
}

impl Nodes {
    fn new(seeds: Vec<ConnectionInfo>) -> Self {
        Self { known: seeds.iter().cloned().collect(), seeds, connection: None }
    }

    /// Settles for an answer that is not confirmed only if no Sentinel has a better one.
    async fn ask_sentinels(&mut self, name: &str, template: &ConnectionInfo) -> RedisResult<Layout> {
        let mut best = Err(unusable("there is no Sentinel"));
        for _ in 0..self.known.len() {
            let answer = self.ask_sentinel(name, template).await;
            if answer.as_ref().is_ok_and(|layout| layout.confirmed_at.is_some()) {
                return answer;
            }
            best = best.or(answer);
            self.try_another();
        }
        best
    }

    async fn ask_sentinel(&mut self, name: &str, template: &ConnectionInfo) -> RedisResult<Layout> {
        let mut connection = self.connection().await?;
        let asked_at = Instant::now();
        // A Sentinel that is cut off from the majority goes on naming the old primary.
        let quorum = redis::cmd("SENTINEL").arg(("CKQUORUM", name)).exec_async(&mut connection).await;
        let has_quorum = match quorum {
            Err(error) if error.code() == Some("NOQUORUM") => false,
            verdict => verdict.map(|()| true)?,
        };
        let address: Option<Address> =
            redis::cmd("SENTINEL").arg(("GET-MASTER-ADDR-BY-NAME", name)).query_async(&mut connection).await?;
        let address = address.ok_or_else(|| unusable("Sentinel does not know that name"))?;
        Ok(Layout::of_one(at(template, address), has_quorum.then_some(asked_at)))
    }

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

    async fn ask_cluster(&mut self) -> RedisResult<Layout> {
        let mut connection = self.connection().await?;
        let asked_at = Instant::now();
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
        Ok(Layout { shards, confirmed_at: Some(asked_at) })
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
