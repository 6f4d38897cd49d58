//! Why a link is refused, or an answer that holds a connection is not carried.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    Unmarked,
    Links,
    Streams,
    LinkStreams,
    AddressLinks,
    AddressStreams,
    AddressTickets,
    Stopping,
    Coding,
    Collected,
    Malformed,
    UnknownLink,
    UnknownTicket,
    OtherNode,
}

impl Reason {
    /// The `cause` in the metrics.
    pub fn label(self) -> &'static str {
        self.words().0
    }

    pub fn sentence(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Unmarked => (
                "unmarked",
                "no page script marked the request: it came from a worker, a program or a page without the tag, or was \
                 its route's first; name the route in proxy.streams.always to mark it from the start",
            ),
            Self::Links => ("links", "the node is at proxy.limits.links"),
            Self::Streams => ("streams", "the node is at proxy.limits.streams"),
            Self::LinkStreams => ("link_streams", "the link is at proxy.limits.link_streams"),
            Self::AddressLinks => ("address_links", "the visitor's address is at proxy.limits.address_links"),
            Self::AddressStreams => ("address_streams", "the visitor's address is at proxy.limits.address_streams"),
            Self::AddressTickets => ("address_tickets", "the visitor's address is at proxy.limits.address_tickets"),
            Self::Stopping => ("stopping", "the node is stopping"),
            Self::Coding => ("coding", "the app used a coding that was not offered; a page can inflate only gzip"),
            Self::Collected => ("collected", "the browser could not open a link; `tabwire doctor` may say why"),
            Self::Malformed => ("malformed", "the request breaks the link's protocol"),
            Self::UnknownLink => ("unknown_link", "this node has no such link"),
            Self::UnknownTicket => ("unknown_ticket", "the ticket has expired, or has been used"),
            Self::OtherNode => ("other_node", "the request is for another node; route on the header Tabwire-Link"),
        }
    }
}
