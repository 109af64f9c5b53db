//! An echo server on async-io, the reactor of smol and async-std. It runs a thread for each client,
//! and all of them wait through the reactor's one epoll set. It builds with versions 1 and 2.
//!
//! usage: echo ADDRESS:PORT

use std::io::{Read, Result, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{env, thread};

use async_io::{block_on, Async};

async fn echo(client: Async<TcpStream>) -> Result<()> {
    let mut buffer = vec![0; 65536];
    client.get_ref().set_nodelay(true)?;
    loop {
        let length = client.read_with(|mut socket| socket.read(&mut buffer)).await?;
        if length == 0 {
            return Ok(());
        }
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            rest = &rest[client.write_with(|mut socket| socket.write(rest)).await?..];
        }
    }
}

fn main() -> Result<()> {
    let argument = env::args().nth(1).expect("no address is given");
    let address: SocketAddr = argument.parse().expect("the address is malformed");
    let listener = Async::<TcpListener>::bind(address)?;
    println!("listening");
    loop {
        let (client, _) = block_on(listener.accept())?;
        thread::spawn(|| block_on(echo(client)).expect("a connection failed"));
    }
}
