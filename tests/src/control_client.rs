//! A client that speaks the control protocol line by line, without rockfall's own types.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::command::TIMEOUT;
use crate::netns::Namespace;

/// A connection to the socket named `control` in a namespace's folder.
pub struct Client(pub BufReader<UnixStream>);

impl Client {
    /// Connects, and returns the greeting too.
    pub fn connect_with_greeting(net: &Namespace) -> (Self, Value) {
        let stream = UnixStream::connect(net.path("control")).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut client = Self(BufReader::new(stream));
        let greeting = client.read().unwrap();
        (client, greeting)
    }

    /// Connects, and checks the version in the greeting.
    pub fn connect(net: &Namespace) -> Self {
        let (client, greeting) = Self::connect_with_greeting(net);
        assert_eq!(greeting["protocol"], 1);
        client
    }

    /// Sends the bytes, and adds no newline.
    pub fn send(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    /// The next line as JSON, or `None` once rockfall has closed the connection.
    pub fn read(&mut self) -> Option<Value> {
        Some((&mut self.0).lines().next()?.unwrap().parse().unwrap())
    }

    /// Sends one line, and returns the reply.
    pub fn ask(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.send(&[line.as_ref(), b"\n"].concat());
        self.read().unwrap()
    }
}
