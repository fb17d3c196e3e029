//! The simulator keeps the service's rules, so that tests which pass against it mean something.

mod entra;
mod limits;
mod web_api;

use dvgate::simulator::{Settings, Simulator};
use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::Value;

struct Environment {
    simulator: Simulator,
    client: Client,
}

impl Environment {
    async fn start(settings: Settings) -> Self {
        Self {
            simulator: Simulator::start(settings).await.unwrap(),
            client: Client::builder()
                .no_proxy()
                .no_gzip()
                .tls_certs_only([])
                .build()
                .unwrap(),
        }
    }

    fn link(&self, path: &str) -> String {
        format!("{}/api/data/v9.2/{path}", self.simulator.url())
    }

    fn call_as(&self, user: &str, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, self.link(path));
        request.bearer_auth(self.simulator.token(user))
    }

    fn call(&self, method: Method, path: &str) -> RequestBuilder {
        self.call_as("a", method, path)
    }

    async fn get(&self, path: &str) -> Response {
        send(self.call(Method::GET, path)).await
    }

    fn names(&self, set: &str) -> Vec<Value> {
        let rows = self.simulator.rows(set);
        rows.iter().map(|row| row["name"].clone()).collect()
    }
}

async fn send(request: RequestBuilder) -> Response {
    request.send().await.unwrap()
}

async fn body(response: Response) -> Value {
    response.json().await.unwrap()
}

fn header(response: &Response, name: &str) -> String {
    response.headers()[name].to_str().unwrap().to_owned()
}
