//! Sends a caller's request through a pool, or makes a job of it.

use axum::response::{IntoResponse, Response};
use http::Request;
use hyper::body::Incoming;

use super::Front;
use super::call::address::Address;
use super::call::options::{Options, steering};
use super::call::prepare::prepare;
use super::callers::caller::Caller;
use super::jobs_api::{JobOptions, Submission};
use super::routes::Route;
use super::server::access_log::AccessRecord;
use crate::dataverse::Links;
use crate::pool::{Failure, Sender, map_answer};
use crate::protocol::Protocol;
use crate::wire::Problem;

impl Front {
    pub(super) async fn forward(
        &self,
        route: &Route,
        caller: &Caller,
        address: &Address<'_>,
        request: Request<Incoming>,
        record: &mut AccessRecord<'_>,
    ) -> Result<Response, Problem> {
        let (options, mut job) = {
            let steering = steering(request.headers());
            self.misspellings.report(&steering, &caller.config.name);
            (
                Options::read(&steering, &caller.config)?,
                JobOptions::read(&steering, &route.config, route.protocol(request.uri()))?,
            )
        };
        let split = job.as_mut().and_then(|job| job.split.as_mut());
        // Boxed, so that its state is gone while the call waits.
        let granted = Box::pin(prepare(route, caller, address, request, options, split)).await?;
        let public_base = address.pool_base(&caller.config, &route.config);
        if let Some(options) = &job {
            let submission = Submission {
                jobs: &self.jobs,
                route,
                caller,
                base: address.base(Some(&caller.config)),
                public_base,
                options,
            };
            return Box::pin(submission.answer(granted, record)).await;
        }

        let charge = caller.charge(granted.operations)?;
        let target = granted.call.target.clone();
        let mut exchange = route.pool.exchange(granted.call, Sender::Caller);
        let result = exchange.finish().await;
        record.took(|| exchange.effort());
        // A reload may have moved the pool while the call waited.
        let pool = route.pool.config();
        let links = Links::to_caller(pool.url.as_str(), public_base);
        let result = map_answer(result, |answer| {
            Protocol::of(&pool).relink(answer, links, target.as_str())
        });
        Ok(result.unwrap_or_else(|failure| {
            if matches!(failure, Failure::NotExecuted(_)) {
                caller.refund(charge);
            }
            failure.into_response()
        }))
    }
}
