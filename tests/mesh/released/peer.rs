//! The other side of the test in `mod.rs`. `scripts/test` builds it against the first release.
//!
//! It is node 2. It greets node 1 if it is given that address, and sends back what it receives.

use ucx::mesh::Mesh;

fn main() -> ucx::Result<()> {
    let mut test = ucx_test_support::Channel::from_stdin();
    let context = ucx::Context::builder().net_devices("lo").build()?;
    let mesh = Mesh::listen(&context.worker_builder().client_id(2).build_shared()?, "127.0.0.1:0")?;
    test.send(mesh.local_addr().to_string().as_bytes());
    let address = String::from_utf8(test.recv()).unwrap();
    if !address.is_empty() {
        mesh.add_peer(1, address)?;
        mesh.send(1, "hello").wait()?;
    }
    loop {
        drop(mesh.send(1, mesh.recv().wait()?.into_data()));
    }
}
