//! Reaching the API server through a proxy.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use serde_json::json;

use crate::rig::*;

/// An HTTP proxy on loopback that makes tunnels to the test's API server, and to nothing else.
struct Proxy {
    address: String,
    tunnels: Arc<AtomicUsize>,
}

impl Proxy {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), tunnels: Arc::default() };
        let tunnels = proxy.tunnels.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                tunnels.fetch_add(1, Ordering::SeqCst);
                thread::spawn(move || tunnel(client));
            }
        });
        proxy
    }

    fn tunnels(&self) -> usize {
        self.tunnels.load(Ordering::SeqCst)
    }
}

fn tunnel(mut client: TcpStream) -> io::Result<u64> {
    let api_server = text(&kubeconfig()["clusters"][0]["cluster"]["server"]).trim_start_matches("https://");
    let head: Vec<_> = BufReader::new(&client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    assert_eq!(head[0], format!("CONNECT {api_server} HTTP/1.1"));
    let mut server = TcpStream::connect(api_server)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from_client, &mut to_server));
    io::copy(&mut server, &mut client)
}

fn orphans(cloud: &Cloud) -> Command {
    cloud.tpuq(&["orphans", "--installation-id", "test", "--project", PROJECT, "--namespace", "default"])
}

#[test]
fn the_operator_works_through_https_proxy() {
    let (mut rig, proxy) = (Rig::without_operator(), Proxy::start());
    rig.operator = Some(Process::start(rig.operator_command().env("HTTPS_PROXY", format!("http://{}", proxy.address))));
    rig.reach("Ready", "a", json!({}));
    assert!(proxy.tunnels() > 0);
}

#[test]
fn a_command_uses_the_proxy_however_it_is_written_unless_no_proxy_names_the_cluster() {
    let (cloud, proxy) = (Cloud::start(), Proxy::start());
    let url = format!("http://{}", proxy.address);
    for no_proxy in ["127.0.0.1", "cluster.example, 127.0.0.0/8", "*"] {
        run(orphans(&cloud).env("HTTPS_PROXY", &url).env("NO_PROXY", no_proxy), "").ok();
    }
    assert_eq!(proxy.tunnels(), 0);

    for (variable, value) in [("HTTPS_PROXY", &url), ("https_proxy", &url), ("HTTPS_PROXY", &proxy.address)] {
        let before = proxy.tunnels();
        run(orphans(&cloud).env(variable, value).env("NO_PROXY", "cluster.example"), "").ok();
        assert!(proxy.tunnels() > before, "{variable}={value}");
    }
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_as_the_cause() {
    let error = run(orphans(&Cloud::start()).env("HTTPS_PROXY", "ftp://127.0.0.1:9"), "").failed();
    assert_contains(&error, "HTTPS_PROXY");
}
