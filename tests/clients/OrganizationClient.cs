// As much of the SDK's contract as the tests need, on the WCF stack that ServiceClient runs on.
using System;
using System.Collections.Generic;
using System.Runtime.Serialization;
using System.ServiceModel;
using System.ServiceModel.Channels;

static class Xrm
{
    public const string Contracts = "http://schemas.microsoft.com/xrm/2011/Contracts";
    public const string Contracts2012 = "http://schemas.microsoft.com/xrm/2012/Contracts";
    public const string Contracts2014 = "http://schemas.microsoft.com/xrm/2014/Contracts";
}

[ServiceContract(Name = "IOrganizationService", Namespace = Xrm.Contracts + "/Services")]
[ServiceKnownType(typeof(Entity))]
[ServiceKnownType(typeof(EntityReference))]
[ServiceKnownType(typeof(EntityCollection))]
[ServiceKnownType(typeof(QueryExpression))]
[ServiceKnownType(typeof(CreateRequest))]
[ServiceKnownType(typeof(ExecuteMultipleSettings))]
[ServiceKnownType(typeof(OrganizationRequestCollection))]
[ServiceKnownType(typeof(OrganizationResponseCollection))]
[ServiceKnownType(typeof(OrganizationDetail))]
public interface IOrganizationService
{
    [OperationContract, FaultContract(typeof(OrganizationServiceFault))]
    OrganizationResponse Execute(OrganizationRequest request);
}

[CollectionDataContract(Namespace = Xrm.Contracts)]
public class Pairs : List<KeyValuePair<string, object>>
{
    public object this[string key] => Find(pair => pair.Key == key).Value;

    public void Add(string key, object value) => Add(KeyValuePair.Create(key, value));
}

[DataContract(Namespace = Xrm.Contracts)]
public class OrganizationRequest
{
    [DataMember] public Pairs Parameters = new();
    [DataMember] public Guid? RequestId = Guid.NewGuid();
    [DataMember] public string RequestName;
}

[DataContract(Namespace = Xrm.Contracts)]
public class CreateRequest : OrganizationRequest { }

[DataContract(Namespace = Xrm.Contracts)]
public class OrganizationResponse
{
    [DataMember] public string ResponseName;
    [DataMember] public Pairs Results;
}

[DataContract(Namespace = Xrm.Contracts)]
public class OrganizationServiceFault
{
    [DataMember] public int ErrorCode;
    [DataMember] public Pairs ErrorDetails;
    [DataMember] public string Message;
}

[DataContract(Namespace = Xrm.Contracts)]
public class Entity
{
    [DataMember] public Pairs Attributes = new();
    [DataMember] public Guid Id;
    [DataMember] public string LogicalName;
}

[DataContract(Namespace = Xrm.Contracts)]
public class EntityReference
{
    [DataMember] public Guid Id;
    [DataMember] public string LogicalName;
}

[DataContract(Namespace = Xrm.Contracts)]
public class EntityCollection
{
    [DataMember] public List<Entity> Entities;
}

[DataContract(Namespace = Xrm.Contracts)]
public class QueryExpression
{
    [DataMember] public FilterExpression Criteria = new();
    [DataMember] public string EntityName;
}

[DataContract(Namespace = Xrm.Contracts)]
public class FilterExpression
{
    [DataMember] public List<ConditionExpression> Conditions = new();
}

[DataContract(Namespace = Xrm.Contracts)]
public class ConditionExpression
{
    [DataMember] public string AttributeName;
    [DataMember] public string Operator = "Equal";
    [DataMember] public List<object> Values = new();
}

[DataContract(Namespace = Xrm.Contracts2012)]
public class ExecuteMultipleSettings
{
    [DataMember] public bool ContinueOnError = true;
    [DataMember] public bool ReturnResponses = true;
}

[CollectionDataContract(Namespace = Xrm.Contracts2012)]
public class OrganizationRequestCollection : List<OrganizationRequest> { }

[CollectionDataContract(Namespace = Xrm.Contracts2012)]
public class OrganizationResponseCollection : List<ExecuteMultipleResponseItem> { }

[DataContract(Namespace = Xrm.Contracts2012)]
public class ExecuteMultipleResponseItem
{
    [DataMember] public OrganizationServiceFault Fault;
    [DataMember] public int RequestIndex;
    [DataMember] public OrganizationResponse Response;
}

[DataContract(Namespace = Xrm.Contracts2014)]
public class OrganizationDetail
{
    [DataMember] public EndpointCollection Endpoints;
}

[CollectionDataContract(Namespace = Xrm.Contracts2014)]
public class EndpointCollection : List<KeyValuePair<EndpointType, string>> { }

[DataContract(Namespace = Xrm.Contracts2014)]
public enum EndpointType
{
    [EnumMember] OrganizationService,
    [EnumMember] OrganizationDataService,
    [EnumMember] WebApplication,
}

/// Sends each request once, with the headers that ServiceClient adds.
public class OrganizationClient(string url, string token)
{
    public const string Path = "/XRMServices/2011/Organization.svc/web?SDKClientVersion=9.2";

    public Guid? CallerId;
    public string IdempotencyKey;
    public string ParallelismHint;

    readonly ChannelFactory<IOrganizationService> factory = new(
        new BasicHttpBinding(BasicHttpSecurityMode.Transport) { MaxReceivedMessageSize = int.MaxValue },
        new EndpointAddress(url + Path));

    public Pairs Execute(string name, Pairs parameters) =>
        Execute(new OrganizationRequest { RequestName = name, Parameters = parameters });

    public Pairs Execute(OrganizationRequest request)
    {
        var service = factory.CreateChannel();
        using var scope = new OperationContextScope((IContextChannel)service);
        var context = OperationContext.Current;
        void Header(string name, object value) =>
            context.OutgoingMessageHeaders.Add(MessageHeader.CreateHeader(name, Xrm.Contracts, value));
        Header("UserType", "CrmUser");
        Header("x-ms-client-request-id", request.RequestId);
        if (CallerId != null) Header("CallerId", CallerId);

        var http = new HttpRequestMessageProperty();
        http.Headers["Authorization"] = "Bearer " + token;
        if (IdempotencyKey != null) http.Headers["Idempotency-Key"] = IdempotencyKey;
        context.OutgoingMessageProperties[HttpRequestMessageProperty.Name] = http;

        var response = service.Execute(request);
        var answer = (HttpResponseMessageProperty)context.IncomingMessageProperties[HttpResponseMessageProperty.Name];
        ParallelismHint = answer.Headers["x-ms-dop-hint"];
        return response.Results;
    }
}
