// What a .NET program does with the gateway. Each scenario returns what it saw, for test_wcf.py to judge.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Net.Http;
using System.ServiceModel;
using System.Text.RegularExpressions;
using Microsoft.Identity.Client;

public static class Scenarios
{
    static readonly string Url = Environment.GetEnvironmentVariable("GATEWAY_URL");
    static readonly string Caller = Environment.GetEnvironmentVariable("GATEWAY_CALLER");
    static readonly string Key = Environment.GetEnvironmentVariable("GATEWAY_KEY");

    public static object Records()
    {
        var client = new OrganizationClient(Url, Key);
        var id = (Guid)client.Execute(Create("lead", "Zoë <&> 😀"))["id"];
        var target = new EntityReference { LogicalName = "lead", Id = id };
        var retrieved = (Entity)client.Execute("Retrieve", new() { { "Target", target } })["Entity"];

        var requests = new OrganizationRequestCollection();
        requests.AddRange(Enumerable.Range(0, 1000).Select(n => Create("lead", n == 7 ? "simulator:fail" : $"item {n % 100}")));
        var batch = new Pairs { { "Requests", requests }, { "Settings", new ExecuteMultipleSettings() } };
        var items = (OrganizationResponseCollection)client.Execute("ExecuteMultiple", batch)["Responses"];

        var query = new QueryExpression { EntityName = "lead" };
        query.Criteria.Conditions.Add(new() { AttributeName = "name", Values = { "item 5" } });
        var found = (EntityCollection)client.Execute("RetrieveMultiple", new() { { "Query", query } })["EntityCollection"];

        var organization = (OrganizationDetail)client.Execute("RetrieveCurrentOrganization", new())["Detail"];
        return new
        {
            name = retrieved.Attributes["name"],
            answered = items.Count,
            failed = items.Where(item => item.Fault != null).Select(item => item.RequestIndex).ToArray(),
            found = found.Entities.Count,
            endpoints = organization.Endpoints.Select(pair => pair.Value).ToArray(),
            hint = client.ParallelismHint,
        };
    }

    public static object Impersonation()
    {
        var client = new OrganizationClient(Url, Key) { CallerId = new("22222222-2222-2222-2222-222222222222") };
        var bypassing = Create("task", "bypassing");
        bypassing.Parameters.Add("BypassCustomPluginExecution", true);
        return new[] { Outcome(client, Create("task", "impersonated")), Outcome(client, bypassing) };
    }

    public static object TwentyCreates()
    {
        var client = new OrganizationClient(Url, Key);
        return Enumerable.Range(0, 20).Select(n => Outcome(client, Create("invoice", $"{n}"))).ToArray();
    }

    public static object KeyedCreateTwice()
    {
        var client = new OrganizationClient(Url, Key) { IdempotencyKey = "quote-1" };
        return new[] { Outcome(client, Create("quote", "once")), Outcome(client, Create("quote", "once")) };
    }

    public static object OneCreate() => Outcome(new(Url, Key), Create("order", "once"));

    /// The steps of AuthType=ClientSecret, with MSAL's validation of the authority left on.
    public static object SignIn()
    {
        var http = new GatewayOnly();
        var probe = http.GetHttpClient().GetAsync(Url + OrganizationClient.Path).Result;
        var challenge = Regex.Match($"{probe.Headers.WwwAuthenticate}", "authorization_uri=(.*)oauth2/authorize, resource_id=(.*)");
        var application = ConfidentialClientApplicationBuilder.Create(Caller)
            .WithClientSecret(Key)
            .WithAuthority(challenge.Groups[1].Value)
            .WithHttpClientFactory(http)
            .Build();
        var token = application.AcquireTokenForClient([challenge.Groups[2].Value + ".default"]).ExecuteAsync().Result;
        return Outcome(new(Url, token.AccessToken), Create("letter", "signed in"));
    }

    static OrganizationRequest Create(string table, string name) => new CreateRequest
    {
        RequestName = "Create",
        Parameters = { { "Target", new Entity { LogicalName = table, Attributes = { { "name", name } } } } },
    };

    /// Any other exception ends the scenario: it means that WCF could not read the answer as a fault.
    static object Outcome(OrganizationClient client, OrganizationRequest create)
    {
        try
        {
            return new { id = client.Execute(create)["id"] };
        }
        catch (FaultException<OrganizationServiceFault> fault)
        {
            var wait = (TimeSpan?)fault.Detail.ErrorDetails["Retry-After"];
            return new { code = fault.Detail.ErrorCode, message = fault.Message, wait = wait?.TotalSeconds };
        }
    }

    /// Fails, unsent, any request of MSAL's that is not for the gateway.
    class GatewayOnly() : DelegatingHandler(new HttpClientHandler()), IMsalHttpClientFactory
    {
        public HttpClient GetHttpClient() => new(this, disposeHandler: false);

        protected override System.Threading.Tasks.Task<HttpResponseMessage> SendAsync(
            HttpRequestMessage request, System.Threading.CancellationToken stop) =>
            new Uri(Url).IsBaseOf(request.RequestUri)
                ? base.SendAsync(request, stop)
                : throw new InvalidOperationException($"MSAL asked for {request.RequestUri}");
    }
}
