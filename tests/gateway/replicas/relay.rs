//! A path to the database that can be cut.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

pub struct Relay {
    /// The database's URL, by this path.
    pub url: String,
    open: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(database: &str) -> Self {
        let mut url = Url::parse(database).unwrap();
        let target = url.socket_addrs(|| None).unwrap()[0];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        let (open, state) = watch::channel(true);
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let mut state = state.clone();
                connections.spawn(async move {
                    let mut far = TcpStream::connect(target).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|open| !open) => {}
                        ended = tokio::io::copy_bidirectional(&mut near, &mut far) => return ended.map(drop),
                    }
                    let _ = state.wait_for(|&open| open).await;
                    Ok(())
                });
            }
        };
        Self {
            url: url.into(),
            open,
            _task: AbortOnDropHandle::new(tokio::spawn(accept)),
        }
    }

    /// Nothing passes any more, and neither end is told.
    pub fn cut(&self) {
        self.open.send_replace(false);
    }

    /// Closes the connections that were stuck, and lets new ones through.
    pub fn mend(&self) {
        self.open.send_replace(true);
    }
}
