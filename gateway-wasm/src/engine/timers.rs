//! Every time limit of the engine, and the clock that finds the next one to run out.

use std::cell::Cell;

/// A reading of a clock that never goes back.
pub type Millis = u64;

#[derive(Clone, Copy)]
pub enum Timer {
    /// Two events that come closer together than this came at the same time.
    Jitter,
    /// Two connections that deliver an event further apart than this are out of step.
    Step,
    /// The most that one connection is trusted to lag another.
    Lag,
    /// How long connections have to come to a common event before they restart together.
    Patience,
    /// The same, while a stream waits for one of them.
    Hurry,
    /// A connection that has been silent for this long may have died unnoticed, as they do when a laptop sleeps.
    Silence,
    /// A response that ends within this time may be the answer to one request.
    OneShot,
    /// How long a response with no cursor has for its snapshot, where an earlier one took this long to give a cursor.
    Snapshot(Millis),

    /// How often the browser is asked which pages are there, and which are hidden.
    Look,
    /// The same, while an origin is full.
    CloseLook,
    /// A connection has this long for its greeting and backlog before another tab may take it.
    Tenure,
    /// A hidden tab's stream that can resume waits this long for its next turn.
    CatchUp,
    /// How long the gateway makes do with fewer connections after the site has stalled.
    Squeeze,
    /// How long Chromium keeps a page with an open stream in the back/forward cache.
    Absence,

    /// How long a parked stream is kept for its page to ask again.
    Parking,
    /// An answer that takes this long may have been cancelled meanwhile.
    RollCall,
    /// How long the browser lets a worker leave a request unanswered.
    Head(Millis),
    /// The idleness at which a page is made to send a request, which keeps the worker alive.
    Idle,
    /// The idleness at which the worker is about to be stopped.
    LastResort,
    /// How long a stream has to come back for that, before another one is tried.
    Return,
    /// How long streams are turned away for a newer worker, which may be one that chooses to wait.
    Update,

    /// How long the siblings of a probe wait for its head, in case the server sends none before an event.
    ProbeHead,
    /// How long they wait after an ordinary head, which may be a bridge's "try again" rather than a stream.
    ProbeBody,
    /// For this long after a link has died in silence, the browser's idle connections are doubted too.
    Doubt,
    /// A probe that has no answer after this long is then sent again.
    DoubtedProbe,
    /// Changes to a link gather while a POST is out. After this long a second one goes.
    PostOverlap,
    /// The pause after a POST has failed.
    PostBackoff,
    /// A link that owes its hello or a stream's greeting for this long is dead, or buffered by a proxy.
    Greeting,
    /// A link is dead once it has clearly missed two heartbeats, which come this many seconds apart.
    Heartbeats(u32),
}

impl Timer {
    pub fn length(self) -> Millis {
        match self {
            Self::Jitter => 50,
            Self::Step => 150,
            Self::CloseLook => 400,
            Self::PostOverlap => 500,
            Self::Tenure | Self::RollCall | Self::ProbeBody | Self::PostBackoff => 1000,
            Self::Lag | Self::Look => 2000,
            Self::Return => 3000,
            Self::Hurry | Self::DoubtedProbe => 4000,
            Self::ProbeHead => 5000,
            Self::Update => 8000,
            Self::Patience | Self::Parking | Self::Greeting => 10_000,
            Self::Idle => 20_000,
            Self::LastResort => 26_000,
            Self::Silence | Self::CatchUp => 30_000,
            Self::OneShot | Self::Absence | Self::Doubt => 60_000,
            Self::Squeeze => 300_000,
            Self::Head(limit) => limit,
            Self::Snapshot(earlier) => earlier + 10_000,
            Self::Heartbeats(seconds) => 2000 * Millis::from(seconds) + 3000,
        }
    }
}

/// No timer is ever set or cancelled. The engine draws its conclusions afresh after each input, and the clock notes
/// the earliest time at which one of the questions that it was asked would get another answer.
#[derive(Default)]
pub struct Clock {
    pub now: Millis,
    deadline: Cell<Option<Millis>>,
}

impl Clock {
    pub fn at(now: Millis) -> Self {
        Self { now, deadline: Cell::default() }
    }

    pub fn has_run(&self, timer: Timer, since: Millis) -> bool {
        let end = since + timer.length();
        if self.now < end && self.deadline.get().is_none_or(|deadline| end < deadline) {
            self.deadline.set(Some(end));
        }
        self.now >= end
    }

    /// Gives the time, and has the engine woken when `timer` has run from now.
    pub fn start(&self, timer: Timer) -> Millis {
        self.has_run(timer, self.now);
        self.now
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.deadline.get()
    }
}
