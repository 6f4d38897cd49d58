//! The shell, inside a real service worker, with real streams and IndexedDB. Only `fetch` is the test's own.
#![cfg(target_arch = "wasm32")]

use js_sys::{Function, JSON, Promise};
use tabwire_gateway::browser::{Gateway, config};
use tabwire_gateway::config::{Config, Mode, Rule};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use wasm_bindgen_test::{wasm_bindgen_test, wasm_bindgen_test_configure};

wasm_bindgen_test_configure!(run_in_service_worker);

const SCRIPT: &str = include_str!("../../www/bundles/worker.js");

/// Stands for the global scope, so that each test has listeners of its own.
const SCOPE: &str = r#"
    const listeners = {};
    const addEventListener = (type, listener) => (listeners[type] = listener);
    const self = { tabwireConfig: config, origin, registration, clients, addEventListener };
    const instantiate = () => ({ Gateway: function (...args) { return create(...args); } });
"#;

/// `ask` plays a page, and gives what the gateway responds, or else the name of what it did instead.
const PRELUDE: &str = r#"
    const requests = [];
    globalThis.fetch = (url, init) =>
        new Promise((answer) => requests.push(Object.assign(new Request(url, init), { answer })));
    const until = async (check) => { while (!check()) await new Promise((resolve) => setTimeout(resolve)); };
    const serve = async (index, text) => {
        await until(() => requests[index]);
        const body = new ReadableStream({ start: (controller) => void (requests[index].controller = controller) });
        requests[index].answer(new Response(body, { headers: { "content-type": "text/event-stream" } }));
        write(index, text);
    };
    const write = (index, text) => requests[index].controller.enqueue(new TextEncoder().encode(text));
    const ask = (url, init = {}) => {
        const request = new Request(url, { ...init, headers: { accept: "text/event-stream", ...init.headers } });
        let outcome = "ignored";
        const respondWith = (response) => (outcome = response);
        listeners.fetch({ request, clientId: "", respondWith, stopImmediatePropagation: () => (outcome = "left") });
        return outcome;
    };
    const next = async (reader) => new TextDecoder().decode((await reader.read()).value);
"#;

/// Starts the worker's script around the gateway, runs the body of an async function, and gives its result as JSON.
async fn run(config: &str, body: &str) -> String {
    let create = Closure::<dyn Fn(JsValue, JsValue) -> Result<JsValue, JsValue>>::new(|config, host: JsValue| {
        Ok(Gateway::new(&config, host.unchecked_into())?.into())
    });
    let script = format!("const config = {config}; {SCOPE} {SCRIPT} {PRELUDE} return (async () => {{ {body} }})();");
    let result = Function::new_with_args("create", &script).call1(&JsValue::NULL, create.as_ref()).unwrap();
    JSON::stringify(&JsFuture::from(Promise::from(result)).await.unwrap()).unwrap().into()
}

#[wasm_bindgen_test]
async fn only_a_get_for_a_stream_is_taken() {
    let body = r#"return [ask("/a", { method: "POST" }), ask("/a", { headers: { accept: "*/*" } }), ask("/llm/1")];"#;
    let config = r#"{"rules": [{"path": "/llm/*", "mode": "direct"}]}"#;
    assert_eq!(run(config, body).await, r#"["ignored","ignored","left"]"#);
}

#[wasm_bindgen_test]
async fn two_streams_end_up_on_one_request_which_the_last_cancel_aborts() {
    let body = r#"
        const responses = [ask("/a"), ask("/a")];
        await serve(0, "data: hello\n\n");
        await serve(1, "data: hello\n\n");
        const readers = (await Promise.all(responses)).map((response) => response.body.getReader());
        await Promise.all(readers.map(next));
        for (let id = 1; !requests[0].signal.aborted; id++) {
            await new Promise((resolve) => setTimeout(resolve, 60));
            [0, 1].forEach((index) => write(index, `id: ${id}\ndata: news\n\n`));
            await Promise.all(readers.map(next));
        }
        write(1, "data: 2\n\n");
        const read = await Promise.all(readers.map(next));
        await readers[0].cancel();
        const wasAbortedEarly = requests[1].signal.aborted;
        await readers[1].cancel();
        return [read, wasAbortedEarly, requests[1].signal.aborted];"#;
    assert_eq!(run("{}", body).await, r#"[["data: 2\n\n","data: 2\n\n"],false,true]"#);
}

#[wasm_bindgen_test]
async fn streams_that_share_a_request_each_get_its_refusal() {
    let body = r#"
        const responses = [ask("/a"), ask("/a")];
        await until(() => requests[0]);
        requests[0].answer(new Response("no", { status: 401 }));
        const read = async (response) => [(await response).status, await (await response).text()];
        return [await Promise.all(responses.map(read)), requests.length];"#;
    assert_eq!(run(r#"{"mode": "live"}"#, body).await, r#"[[[401,"no"],[401,"no"]],1]"#);
}

#[wasm_bindgen_test]
async fn an_event_source_is_marked_and_resumes_from_its_stored_cursor() {
    let body = r#"
        const marked = (await ask("/a", { cache: "no-store" })).headers.get("location");
        const response = ask(marked, { cache: "no-store" });
        await serve(0, "id: 5\ndata: x\n\nid: 6\ndata: ha");
        requests[0].controller.close();
        await (await response).text();
        ask(marked, { cache: "no-store" });
        await until(() => requests[1]);
        return [requests[1].headers.get("last-event-id"), requests[1].url.endsWith("/a")];"#;
    assert_eq!(run("{}", body).await, r#"["5",true]"#);
}

#[wasm_bindgen_test]
async fn a_mark_with_no_stored_cursor_is_left_to_the_browser() {
    let body = r#"
        const response = await ask("/a#tabwire=worker:unknown", { cache: "no-store" });
        return [response.status, ask(response.headers.get("location"), { cache: "no-store" }), requests.length];"#;
    assert_eq!(run("{}", body).await, r#"[307,"left",0]"#);
}

#[wasm_bindgen_test]
fn a_config_is_read() {
    let json = r#"{"mode": "direct", "rules": [{"path": "/t", "mode": "live", "ignoreParams": ["_"], "claim": true}]}"#;
    let rule = Rule {
        path: "/t".into(),
        mode: Some(Mode::Live),
        ignore_params: vec!["_".into()],
        claim: true,
        ..Rule::default()
    };
    assert_eq!(config::parse(&JSON::parse(json).unwrap()), Ok(Config { mode: Mode::Direct, rules: vec![rule] }));
}

#[wasm_bindgen_test]
fn a_mistake_in_a_config_is_named() {
    for (json, start) in [
        ("[]", "tabwireConfig must be an object"),
        (r#"{"rule": []}"#, "tabwireConfig.rule is not a setting"),
        (r#"{"mode": 1}"#, r#"tabwireConfig.mode must be "auto", "share", "live" or "direct", not 1"#),
        (r#"{"rules": {}}"#, "tabwireConfig.rules must be an array"),
        (r#"{"rules": [null]}"#, "tabwireConfig.rules[0] must be an object"),
        (r#"{"rules": [{"path": "/"}, {"path": "a"}]}"#, "tabwireConfig.rules[1].path must be a path"),
        (r#"{"rules": [{"path": "/", "ignoreParams": [1]}]}"#, "tabwireConfig.rules[0].ignoreParams must be an array"),
    ] {
        let error = config::parse(&JSON::parse(json).unwrap()).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}
