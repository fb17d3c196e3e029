//! Answers one request: finds its caller, and hands it to a pool or to the jobs.

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::uri::Scheme;
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use prometheus_client::registry::Registry;

use super::auth::Endpoint;
use super::call::address::Address;
use super::call::limits::admit_head;
use super::call::misspellings::Misspellings;
use super::jobs_api::JobsRequest;
use super::routes::{Route, Routes, without_extra_slashes};
use super::server::access_log::{AccessRecord, RequestCounts};
use super::server::connections::Peer;
use super::server::{compression, outlet};
use super::{auth, jobs_api};
use crate::config::Config;
use crate::jobs::Jobs;
use crate::pool::Pools;
use crate::protocol::Protocol;
use crate::wire::{Code, Problem, TempUse, names};

pub struct Front {
    pub(super) routes: ArcSwap<Routes>,
    pub(super) jobs: Jobs,
    pub(super) misspellings: Misspellings,
    pub requests: RequestCounts,
    /// Of the answers to polls that came with a ticket's secret and no key.
    keyless_temp_use: TempUse,
}

impl Front {
    pub fn new(config: Arc<Config>, pools: &Pools, jobs: Jobs, registry: &mut Registry) -> Self {
        Self {
            routes: ArcSwap::from_pointee(Routes::new(config, pools, None)),
            jobs,
            misspellings: Misspellings::default(),
            requests: RequestCounts::register(registry),
            keyless_temp_use: TempUse::default(),
        }
    }

    /// Calls already under way finish under the settings that they started with.
    pub fn configure(&self, config: Arc<Config>, pools: &Pools) {
        let routes = Routes::new(config, pools, Some(&self.routes.load()));
        self.routes.store(routes.into());
    }

    pub fn config(&self) -> Arc<Config> {
        self.routes.load().config.clone()
    }

    pub(super) fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.routes.load().config.tls.clone()
    }

    pub(super) async fn answer(
        &self,
        request: Request<Incoming>,
        scheme: &Scheme,
        peer: &Peer,
    ) -> Response {
        let routes = self.routes.load_full();
        let mut record = AccessRecord::start(&self.requests, &routes.config, &request);
        let compress = compression::accepts_gzip(request.headers());
        let path = request.uri().path();
        let route = routes.route(without_extra_slashes(path));
        // The SDK drops a pool's prefix, and must be able to read that no pool is here.
        let protocol = route.map_or_else(
            || Protocol::WebApi.at(path),
            |it| it.protocol(request.uri()),
        );
        let sdk = protocol.sdk(request.headers());
        let answered = self
            .route(
                &routes,
                (route, protocol),
                request,
                scheme,
                peer,
                &mut record,
            )
            .await;
        let mut response = answered.unwrap_or_else(Problem::into_response);
        let caller = record.caller.clone();
        // Before it becomes a fault, so that an error has one status in the metrics.
        record.finish(&response);
        if let Some(sdk) = sdk {
            let pool = route.filter(|_| caller.is_some()).map(|it| &it.pool);
            response = Box::pin(sdk.adapt(response, pool.map(|it| it.capacity()))).await;
        }
        if compress {
            response = compression::compress(response);
        }
        outlet::decouple(response, || {
            let caller = caller.as_ref().and_then(|name| routes.caller(name));
            caller
                .map_or(&self.keyless_temp_use, |it| &it.temp_use)
                .clone()
        })
    }

    async fn route(
        &self,
        routes: &Arc<Routes>,
        (route, protocol): (Option<&Route>, Protocol),
        request: Request<Incoming>,
        scheme: &Scheme,
        peer: &Peer,
        record: &mut AccessRecord<'_>,
    ) -> Result<Response, Problem> {
        let _head = admit_head(&request)?;
        let address = Address::of(&request, scheme, &routes.config)?;
        let path = without_extra_slashes(request.uri().path());

        // Under a pool's own prefix, such a path is the upstream's.
        if route.is_none_or(|route| route.config.prefix.is_empty())
            && let Some(endpoint) = Endpoint::of(request.method(), path)
        {
            let response = endpoint.respond(&routes.authenticator, address.base(None), request);
            return Ok(Box::pin(response).await.map(Body::from));
        }

        let caller = routes.authenticate(request.headers()).await;
        if caller.is_ok() {
            peer.showed_key();
        }
        let mut response = match caller {
            caller if jobs_api::is_own(path) => {
                record.caller = caller.as_ref().ok().map(|it| it.config.name.clone());
                let asker = JobsRequest {
                    jobs: self.jobs.clone(),
                    routes: routes.clone(),
                    requested: address.requested.clone(),
                    caller: caller
                        .map(|it| it.config.name.clone())
                        .map_err(Problem::from),
                };
                let response = Box::pin(asker.answer(request.into_parts().0)).await;
                // A ticket's secret is as good as a key.
                if response.status().is_success()
                    || response.headers().contains_key(&names::JOB_STATE)
                {
                    peer.showed_key();
                }
                response
            }
            Ok(caller) => {
                record.caller = Some(caller.config.name.clone());
                let route =
                    route.ok_or_else(|| Code::NotFound.because("no pool serves this path"))?;
                record.pool = Some(route.config.name.clone());
                caller
                    .meter(|| self.forward(route, caller, &address, request, record))
                    .await
            }
            Err(refusal) => Problem::from(refusal).into_response(),
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            let header = response.headers_mut().entry(header::WWW_AUTHENTICATE);
            header.or_insert_with(|| auth::challenge(protocol, address.base(None)));
        }
        Ok(response)
    }
}
