//! The callers' listener: who is calling, what they may do, and where the call goes.

mod address;
pub mod auth;
mod caller;
mod compression;
mod forward;
mod intake;
mod jobs;
mod limits;
pub mod listener;
mod options;
mod policy;
mod quota;
mod record;
mod site;
mod socket;
pub mod tallies;

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::uri::Scheme;
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use prometheus_client::registry::Registry;

use self::address::Address;
use self::auth::{Endpoint, Unauthenticated};
use self::record::{Metrics, Record};
use self::site::Site;
use crate::config::Config;
use crate::jobs::Jobs;
use crate::pool::{Code, Pools, Problem};

pub struct Front {
    site: ArcSwap<Site>,
    jobs: Jobs,
    metrics: Metrics,
}

impl Front {
    pub fn new(config: Arc<Config>, pools: &Pools, jobs: Jobs, registry: &mut Registry) -> Self {
        Self {
            site: ArcSwap::from_pointee(Site::new(config, pools, None)),
            jobs,
            metrics: Metrics::register(registry),
        }
    }

    /// Calls already under way finish under the settings that they started with.
    pub fn configure(&self, config: Arc<Config>, pools: &Pools) {
        let site = Site::new(config, pools, Some(&self.site.load()));
        self.site.store(site.into());
    }

    fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.site.load().config.tls.clone()
    }

    async fn answer(&self, request: Request<Incoming>, scheme: &Scheme) -> Response {
        let site = self.site.load_full();
        let mut record = Record::start(&self.metrics, &site.config, &request);
        let compress = compression::accepts_gzip(request.headers());
        let answered = self.route(&site, request, scheme, &mut record).await;
        let response = answered.unwrap_or_else(Problem::into_response);
        record.finish(&response);
        match compress {
            true => compression::compress(response),
            false => response,
        }
    }

    async fn route(
        &self,
        site: &Site,
        request: Request<Incoming>,
        scheme: &Scheme,
        record: &mut Record<'_>,
    ) -> Result<Response, Problem> {
        limits::check_headers(request.headers())?;
        let address = Address::of(&request, scheme, &site.config)?;
        let route = site.route(request.uri().path());

        // Under a pool's own prefix, such a path is the upstream's.
        if route.is_none_or(|route| route.config.prefix.is_empty())
            && let Some(endpoint) = Endpoint::of(request.method(), request.uri().path())
        {
            let response = endpoint.respond(&site.authenticator, address.base(None), request);
            return Ok(Box::pin(response).await.map(Body::from));
        }

        let mut response = match site.authenticate(request.headers()).await {
            caller if jobs::is_own(request.uri().path()) => {
                record.caller = caller.as_ref().ok().map(|it| it.config.name.clone());
                let visit = jobs::Visit {
                    jobs: &self.jobs,
                    site,
                    address: &address,
                    caller: caller.map_err(Problem::from),
                };
                let answered = Box::pin(visit.answer(request.into_parts().0)).await;
                answered.unwrap_or_else(Problem::into_response)
            }
            Ok(caller) => {
                record.caller = Some(caller.config.name.clone());
                let route =
                    route.ok_or_else(|| Code::NotFound.because("no pool serves this path"))?;
                record.pool = Some(route.config.name.clone());
                caller
                    .meter(|| self.forward(route, caller, &address, request))
                    .await
            }
            Err(refusal) => Problem::from(refusal).into_response(),
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            let challenge = response.headers_mut().entry(header::WWW_AUTHENTICATE);
            challenge.or_insert_with(|| auth::challenge(address.base(None)));
        }
        Ok(response)
    }
}

impl From<Unauthenticated> for Problem {
    fn from(refusal: Unauthenticated) -> Self {
        match refusal {
            Unauthenticated::KeysUnavailable => Code::UpstreamUnreachable
                .because(refusal)
                .retry_after(std::time::Duration::from_secs(5)),
            _ => Code::Unauthenticated.because(refusal),
        }
    }
}
