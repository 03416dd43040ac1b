//! A stand-in agent, which says what a test tells it to.

use crate::in_time;
use crate::network::Guest;
use rackshare_api::provisioning::BOOT_SERVER;
use rackshare_facts::Architecture;
use rackshare_stage::{Answer, Hello, Order, PORT, VERSION};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

pub(crate) struct Agent(pub(crate) BufReader<TcpStream>);

pub(crate) fn hello(boot_id: &str) -> Hello {
    Hello { version: VERSION, boot_id: boot_id.into(), architecture: Architecture::X86_64 }
}

impl Agent {
    pub(crate) async fn connect(guest: &Guest, boot_id: &str) -> Self {
        Self::greet(guest, &hello(boot_id)).await
    }

    pub(crate) async fn greet(guest: &Guest, hello: &Hello) -> Self {
        let mut agent = Self::dial(guest, (BOOT_SERVER, PORT).into()).await;
        agent.say(hello).await;
        agent
    }

    pub(crate) async fn dial(guest: &Guest, port: std::net::SocketAddr) -> Self {
        let connect = guest.enter(TcpSocket::new_v4).unwrap().connect(port);
        Self(BufReader::new(in_time("the agents' port", connect).await.unwrap()))
    }

    pub(crate) async fn say(&mut self, message: &impl Serialize) {
        self.0.write_all((serde_json::to_string(message).unwrap() + "\n").as_bytes()).await.unwrap();
    }

    pub(crate) async fn hear<T: DeserializeOwned>(&mut self) -> T {
        let mut line = String::new();
        in_time("an order", self.0.read_line(&mut line)).await.unwrap();
        serde_json::from_str(&line).expect(&line)
    }

    pub(crate) async fn bytes(&mut self, count: u64) -> Vec<u8> {
        let mut bytes = vec![0; count.try_into().unwrap()];
        in_time("an order's bytes", self.0.read_exact(&mut bytes)).await.unwrap();
        bytes
    }

    pub(crate) async fn obey(&mut self, order: Order, answer: Answer) {
        assert_eq!(self.hear::<Order>().await, order);
        self.say(&Answer::Working).await;
        self.say(&answer).await;
    }

    pub(crate) async fn is_hung_up_on(&mut self) -> bool {
        !matches!(in_time("a hang-up", self.0.read(&mut [0])).await, Ok(1..))
    }

    /// A slow machine can only make this pass.
    pub(crate) async fn is_left_waiting(&mut self) -> bool {
        tokio::time::timeout(Duration::from_millis(600), self.0.fill_buf()).await.is_err()
    }
}
