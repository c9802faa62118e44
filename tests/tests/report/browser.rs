//! A headless Chromium, driven through the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rockfall_tests::command::TIMEOUT;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Chromium takes the protocol on descriptors 3 and 4. It refuses to sandbox itself as root.
const START_CHROMIUM: &str = r#"
    [ "$(id -u)" = 0 ] && set -- "$@" --no-sandbox
    exec "${CHROMIUM:-chromium}" "$@" --headless --remote-debugging-pipe --disable-gpu \
        --disable-quic --no-first-run --disable-background-networking --disable-component-update \
        --disable-sync --disable-dev-shm-usage --host-resolver-rules='MAP * ~NOTFOUND' \
        --window-size=1100,900 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

/// A script that checks a page's invariants, and returns a list of the broken ones.
const FIND_FLAWS_SCRIPT: &str = r##"(() => {
    const all = selector => [...document.querySelectorAll(selector)];
    const box = element => element.getBoundingClientRect();
    const leaves = (inner, outer) => inner.left < outer.left - 1 || inner.right > outer.right + 1;
    all("details").forEach(it => it.open = true);
    return [
        ...all("script, img, iframe, link, object, form, [src], [onerror], [onload]"),
        ...all("[href]").filter(it => !document.getElementById(it.getAttribute("href").slice(1))),
        ...all("body, pre, .wide").filter(it => it.scrollWidth > it.clientWidth + 1),
        ...all("svg text").filter(it => leaves(box(it), box(it.closest("svg")))),
    ].map(it => it.outerHTML.slice(0, 200));
})()"##;

pub(crate) struct Browser {
    child: Child,
    messages: Receiver<Value>,
    /// The events that arrived while a reply was awaited.
    events: Vec<Value>,
    session: Value,
    last_id: u64,
    _profile: TempDir,
}

impl Browser {
    pub(crate) fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", START_CHROMIUM, "sh"]);
        shell.arg(format!("--user-data-dir={}", profile.path().display()));
        let piped = shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let (output, (sender, messages)) = (child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            let mut texts = BufReader::new(output).split(0).map_while(Result::ok);
            texts.try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut browser = Self {
            child,
            messages,
            events: Vec::new(),
            session: Value::Null,
            last_id: 0,
            _profile: profile,
        };
        browser.open_tab();
        browser
    }

    fn open_tab(&mut self) {
        let tab = self.call("Target.createTarget", json!({ "url": "about:blank" }));
        let tab = json!({ "targetId": tab["targetId"], "flatten": true });
        self.session = self.call("Target.attachToTarget", tab)["sessionId"].take();
        self.call("Page.enable", json!({}));
        self.call("Page.setLifecycleEventsEnabled", json!({ "enabled": true }));
        self.call("Network.enable", json!({}));
        // The page's content security policy would hide a mistake in the page's escaping.
        self.call("Page.setBypassCSP", json!({ "enabled": true }));
    }

    /// Loads a page, and asserts that it has no script or broken link, fetches nothing, and fits.
    #[track_caller]
    pub(crate) fn open(&mut self, page: &Path) {
        let url = format!("file://{}", page.display());
        self.events.clear();
        let load = self.call("Page.navigate", json!({ "url": url }));
        assert!(load["errorText"].is_null(), "{load}");
        let is_loaded = |event: &Value| {
            event["params"]["name"] == "load" && event["params"]["loaderId"] == load["loaderId"]
        };
        while !self.events.iter().any(is_loaded) {
            self.events.push(self.receive());
        }
        assert_eq!(self.evaluate(FIND_FLAWS_SCRIPT), json!([]));
        let events = self.events.iter();
        let requests = events.filter(|event| event["method"] == "Network.requestWillBeSent");
        let urls: Vec<_> = requests.map(|it| &it["params"]["request"]["url"]).collect();
        assert_eq!(urls, [&url]);
    }

    #[track_caller]
    pub(crate) fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({ "expression": expression, "returnByValue": true });
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].take()
    }

    /// The text of each visible element that matches `selector`, with whitespace collapsed.
    #[track_caller]
    pub(crate) fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            r"[...document.querySelectorAll({})].filter(it => it.checkVisibility())
                .map(it => (it.innerText ?? it.textContent).replace(/\s+/g, ' ').trim())",
            json!(selector)
        ));
        serde_json::from_value(texts).unwrap()
    }

    /// Asserts that the visible matches of `selector` have these pieces of text, in this order.
    #[track_caller]
    pub(crate) fn assert_shows(&mut self, selector: &str, pieces: &[&str]) {
        let text = self.texts(selector).join("\n");
        let mut rest = text.as_str();
        for piece in pieces {
            let after = rest.split_once(piece).map(|(_, after)| after);
            rest = after.unwrap_or_else(|| panic!("no {piece:?} in its place in:\n{text}"));
        }
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": params });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        // If the browser has gone, the wait for its answer says so.
        let _ = write!(self.child.stdin.as_ref().unwrap(), "{request}\0");
        loop {
            let mut message = self.receive();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    #[track_caller]
    fn receive(&self) -> Value {
        let message = self.messages.recv_timeout(TIMEOUT);
        message.expect("no answer from the browser; install chromium, or name it in $CHROMIUM")
    }
}

/// Chromium and its child processes exit when its pipe closes.
impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
