/** The page script, `tabwire.js`. It defines one global. */
declare var tabwire: Tabwire.Api;

/** The gateway's settings. A worker sets `self.tabwireConfig` before it imports `sw.js`. */
declare var tabwireConfig: Tabwire.Config | undefined;

declare namespace Tabwire {
  type Mode = "auto" | "share" | "live" | "direct";

  interface Config {
    /** For streams that no rule gives a mode. The default is `auto`. */
    mode?: Mode;
    /** The first rule that matches decides. */
    rules?: Rule[];
    /** A URL to which the gateway posts its counters. */
    report?: string;
    /** Whether ordinary requests bypass the worker, in browsers that have static routing. */
    staticRoutes?: boolean;
  }

  interface Rule {
    /** A path on any origin, or an origin and a path. `*` stands for any text. */
    path: string;
    mode?: Mode;
    /** Query parameters that do not tell streams apart, such as a cache-buster. */
    ignoreParams?: string[];
    /** Request headers that do not tell streams apart, such as a tracer's. */
    ignoreHeaders?: string[];
    /** Query parameters in which a client sends its last event id. */
    cursorParams?: string[];
    /** Takes matching GET requests whatever their `Accept` says. */
    claim?: boolean;
  }

  interface Api {
    /** True once the worker controls this page; false if it never will, and streams are native. Never rejects. */
    readonly ready: Promise<boolean>;
    /** What the gateway is doing, for every tab of the origin. Never rejects. */
    status(): Promise<Status>;
    /** Makes every stream of every tab reconnect. Call it after a logout. */
    reset(): Promise<void>;
    /** Returns all tabs to native connections, until `enable()`. It outlasts a restart of the browser. */
    disable(): Promise<void>;
    /** Undoes `disable()`, and moves open `EventSource`s back to the gateway. */
    enable(): Promise<void>;
    /** Opens a stream to a bridge's app, such as `/app/KEY`, whose channels can change while it is open. */
    connect(appUrl: string | URL, options?: ConnectOptions): Connection;
    readonly push: Push;
  }

  /** Notifications that reach the user while no tab is open. */
  interface Push {
    readonly isSupported: boolean;
    /** Asks for permission, registers this browser with a bridge, and gives its device id. It can be repeated. */
    subscribe(options: PushOptions): Promise<string>;
    /** Takes the device from its user, and keeps its interests. Call it at a logout. */
    signOut(): Promise<void>;
    /** Deletes the device. */
    unsubscribe(): Promise<void>;
  }

  /** Where `token` or `interests` is left out, the device keeps what it has. */
  interface PushOptions {
    appId: string;
    /** The bridge's URL. The default is this page's origin. */
    bridge?: string | URL;
    /** A Beams user token from the app's server. It makes this the user's device. */
    token?: string;
    interests?: string[];
  }

  interface Status {
    /** `updating` lasts for the moment in which one version of the worker gives way to the next. */
    state: "on" | "disabled" | "updating" | "unavailable";
    /** Why the gateway is unavailable. */
    reason?: string;
    /** Who disabled it: `disable()` in this browser, or the answer to a report. */
    disabledBy?: "browser" | "fleet";
    /** The worker's version, if one answered. */
    version?: string;
    /** All the connections that the gateway holds. */
    upstreams: number;
    /** All the streams that it serves. */
    streams?: number;
    /** Those of them that wait for a connection, as hidden tabs' do when their origin is full. */
    waiting?: number;
    /** Behind the proxy, the streams that it carries. */
    carried?: number;
    /** Since the worker started. */
    counters?: { proofs: number; guesses: number; restarts: number; turns: number; stalls: number; stepAsides: number };
    /** Behind the proxy, the state of its link. */
    proxy?: Record<string, unknown>;
    /** The size of the gateway's WebAssembly memory. */
    memoryBytes: number;
    keys: KeyStatus[];
  }

  /** Streams with the same URL, credentials and headers; or all the streams on one link. */
  interface KeyStatus {
    /** Query values are redacted. */
    url: string;
    /** `direct` lists a URL that was recently left to the browser. The gateway cannot count its tabs or upstreams. */
    mode: Mode | "link" | "exact";
    method: string;
    /** Whether cookies are sent. */
    credentials: boolean;
    /** The names of the headers that the app set. Their values are never shown. */
    headers: string[];
    /** Streams, counting those that wait for a connection. A tab that opens the URL twice counts twice. */
    tabs: number;
    upstreams: number;
    /** Those of its streams that wait for a connection. */
    waiting?: number;
    /** Since the oldest of these streams was opened. */
    ageSeconds: number;
    /** Why these streams are not on one connection, or not on the same one as others with this URL. */
    notShared?: string;
    /** How often its connections were merged with no proof that they were the same. */
    guesses: number;
    /** What the site could change so that these streams share a connection. */
    advice?: string;
  }

  interface ConnectOptions {
    /** Sends cookies to a bridge on another origin. */
    withCredentials?: boolean;
    /** Signs a subscription to a private or presence channel: usually a POST to the app's Pusher auth endpoint. */
    authorize?(request: { socket_id: string; channel_name: string }): ChannelAuth | Promise<ChannelAuth>;
    /** Hears events that belong to no subscribed channel, such as those sent to the signed-in user. */
    onMessage?(message: Message): void;
    /** Hears why a subscription or sign-in could not be repeated after a reconnect, or why the stream is over. */
    onError?(error: BridgeError): void;
  }

  interface ChannelAuth {
    auth: string;
    channel_data?: string;
  }

  interface UserAuth {
    auth: string;
    user_data: string;
  }

  type Authenticate = (request: { socket_id: string }) => UserAuth | Promise<UserAuth>;

  /** An application's event, or one of the protocol's, such as `pusher:member_added` or `tabwire:gap`. */
  interface Message {
    event: string;
    channel?: string;
    /** As published. Often JSON. */
    data: string;
    user_id?: string;
  }

  interface BridgeError extends Error {
    /** The bridge's HTTP status, or 0 if the failure came from elsewhere. */
    status: number;
    /** The bridge's name for the error, such as `forbidden`. */
    code?: string;
    /** The channel that was refused. */
    channel?: string;
  }

  /** `connecting` lasts until the first greeting. Only `close()`, or the server's ending it, gives `closed`. */
  type ConnectionState = "connecting" | "connected" | "reconnecting" | "closed";

  /** Each method waits for the stream to be open, and rejects with a `BridgeError`. */
  interface Connection extends EventTarget {
    /** The event `statechange` fires when it changes. */
    readonly state: ConnectionState;
    /** For sender exclusion. It changes with each reconnect, and is undefined during one. */
    readonly socketId: string | undefined;
    /** Adds a listener, until its `signal` aborts. After a reconnect it gets the events that it missed. */
    subscribe(channel: string, listener: (message: Message) => void, options?: { signal?: AbortSignal }): Promise<void>;
    /** Removes one listener, or all of them. The channel is left with its last listener. */
    unsubscribe(channel: string, listener?: (message: Message) => void): Promise<void>;
    /** Sends a client event. It is never repeated. */
    publish(channel: string, event: string, data: unknown): Promise<void>;
    /** Repeated after each reconnect. */
    signin(authenticate: Authenticate): Promise<void>;
    close(): void;
  }
}
