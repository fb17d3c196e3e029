// dvgate on Azure Container Apps, with PostgreSQL on a private network.
// It mounts dvgate.toml from this folder. docs/deployment.md has the commands.

@description('Starts the name of every resource.')
@minLength(3)
@maxLength(20)
param name string = 'dvgate'

param location string = resourceGroup().location

@description('A container registry in this resource group.')
param registryName string

@description('The image in that registry, such as dvgate:0.1.0.')
param image string

@description('A key vault in this resource group that uses Azure roles.')
param vaultName string

@description('The secrets of that vault that dvgate.toml names as files. Their names must be in lower case.')
param secretNames string[] = ['caller']

@description('The managed identities in this resource group whose client ids dvgate.toml names.')
param identityNames string[] = ['dvgate-app1', 'dvgate-app2']

@minValue(1)
param replicas int = 2

@description('Give the same one at every deployment.')
@secure()
@minLength(16)
param databasePassword string

@description('A synchronous standby doubles the cost of the database.')
param databaseStandby 'Disabled' | 'SameZone' | 'ZoneRedundant' = 'Disabled'

@description('If false, only the virtual network reaches the gateway, and you set up its private DNS.')
param isPublic bool = true

@description('A /22 that no peered network uses.')
param addresses string = '10.80.0.0/22'

var config = loadTextContent('dvgate.toml')
var callersPort = 8080
var adminPort = 9090
// Longer than drain_timeout in dvgate.toml. The platform's default is 30 s.
var graceSeconds = 150
var databaseUser = 'dvgate'
var vaultFiles = concat(secretNames, ['store'])

resource registry 'Microsoft.ContainerRegistry/registries@2023-07-01' existing = {
  name: registryName
}

resource vault 'Microsoft.KeyVault/vaults@2023-07-01' existing = {
  name: vaultName
}

// It pulls the image and reads the vault. The pool's identities get no right in Azure.
resource host 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${name}-host'
  location: location
}

var acrPull = '7f951dda-4ed3-4680-a7ca-43fe172d538d'
var keyVaultSecretsUser = '4633458b-17de-408a-b874-0445c86b69e6'

resource mayPull 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: registry
  name: guid(registry.id, host.id, acrPull)
  properties: {
    principalId: host.properties.principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', acrPull)
  }
}

resource mayReadSecrets 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: vault
  name: guid(vault.id, host.id, keyVaultSecretsUser)
  properties: {
    principalId: host.properties.principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', keyVaultSecretsUser)
  }
}

resource network 'Microsoft.Network/virtualNetworks@2023-11-01' = {
  name: name
  location: location
  properties: {
    addressSpace: { addressPrefixes: [addresses] }
    subnets: [
      {
        name: 'apps'
        properties: {
          addressPrefix: cidrSubnet(addresses, 23, 0)
          delegations: [{ name: 'apps', properties: { serviceName: 'Microsoft.App/environments' } }]
        }
      }
      {
        name: 'database'
        properties: {
          addressPrefix: cidrSubnet(addresses, 24, 2)
          delegations: [{ name: 'database', properties: { serviceName: 'Microsoft.DBforPostgreSQL/flexibleServers' } }]
          // The server archives its log there.
          serviceEndpoints: [{ service: 'Microsoft.Storage' }]
        }
      }
    ]
  }

  resource appsSubnet 'subnets' existing = {
    name: 'apps'
  }

  resource databaseSubnet 'subnets' existing = {
    name: 'database'
  }
}

resource databaseZone 'Microsoft.Network/privateDnsZones@2020-06-01' = {
  name: '${name}.private.postgres.database.azure.com'
  location: 'global'

  resource link 'virtualNetworkLinks' = {
    name: name
    location: 'global'
    properties: {
      registrationEnabled: false
      virtualNetwork: { id: network.id }
    }
  }
}

resource postgres 'Microsoft.DBforPostgreSQL/flexibleServers@2022-12-01' = {
  name: '${name}-${uniqueString(resourceGroup().id)}'
  location: location
  sku: { name: 'Standard_D2ds_v5', tier: 'GeneralPurpose' }
  properties: {
    version: '15'
    administratorLogin: databaseUser
    administratorLoginPassword: databasePassword
    storage: { storageSizeGB: 128 }
    highAvailability: { mode: databaseStandby }
    network: {
      delegatedSubnetResourceId: network::databaseSubnet.id
      privateDnsZoneArmResourceId: databaseZone.id
    }
  }
  dependsOn: [databaseZone::link]

  resource database 'databases' = {
    name: 'dvgate'
  }
}

resource storeSecret 'Microsoft.KeyVault/vaults/secrets@2023-07-01' = {
  parent: vault
  name: 'store'
  properties: {
    value: 'postgres://${databaseUser}:${uriComponent(databasePassword)}@${postgres.properties.fullyQualifiedDomainName}/${postgres::database.name}?sslmode=verify-full'
  }
}

resource logs 'Microsoft.OperationalInsights/workspaces@2023-09-01' = {
  name: '${name}-logs'
  location: location
  properties: {
    sku: { name: 'PerGB2018' }
    retentionInDays: 30
  }
}

resource apps 'Microsoft.App/managedEnvironments@2024-03-01' = {
  name: name
  location: location
  properties: {
    vnetConfiguration: { infrastructureSubnetId: network::appsSubnet.id, internal: !isPublic }
    workloadProfiles: [{ name: 'Consumption', workloadProfileType: 'Consumption' }]
    appLogsConfiguration: {
      destination: 'log-analytics'
      logAnalyticsConfiguration: {
        customerId: logs.properties.customerId
        sharedKey: logs.listKeys().primarySharedKey
      }
    }
  }
}

resource gateway 'Microsoft.App/containerApps@2024-03-01' = {
  name: name
  location: location
  identity: {
    type: 'UserAssigned'
    userAssignedIdentities: toObject(
      concat(identityNames, [host.name]),
      identity => resourceId('Microsoft.ManagedIdentity/userAssignedIdentities', identity),
      identity => {}
    )
  }
  properties: {
    environmentId: apps.id
    workloadProfileName: 'Consumption'
    configuration: {
      activeRevisionsMode: 'Single'
      ingress: {
        external: true
        allowInsecure: false
        targetPort: callersPort
        // The admin port has no authentication, so only other apps of this environment reach it.
        additionalPortMappings: [{ external: false, targetPort: adminPort }]
      }
      registries: [{ server: registry.properties.loginServer, identity: host.id }]
      secrets: concat(
        // It holds no secret, but only a secret can be mounted.
        [{ name: 'config', value: config }],
        map(vaultFiles, file => {
          name: file
          keyVaultUrl: 'https://${vaultName}${environment().suffixes.keyvaultDns}/secrets/${file}'
          identity: host.id
        })
      )
    }
    template: {
      terminationGracePeriodSeconds: graceSeconds
      // Jobs run while no call arrives, and more replicas get no more from Dataverse.
      scale: { minReplicas: replicas, maxReplicas: replicas }
      containers: [
        {
          name: 'dvgate'
          image: '${registry.properties.loginServer}/${image}'
          resources: { cpu: 1, memory: '2Gi' }
          // A changed secret alone starts no new revision.
          env: [{ name: 'CONFIG_HASH', value: uniqueString(config) }]
          volumeMounts: [{ volumeName: 'config', mountPath: '/etc/dvgate' }]
          probes: [
            { type: 'Startup', httpGet: { path: '/healthz', port: adminPort }, periodSeconds: 12, failureThreshold: 10 }
            { type: 'Readiness', httpGet: { path: '/readyz', port: adminPort }, periodSeconds: 2, timeoutSeconds: 2 }
            { type: 'Liveness', httpGet: { path: '/healthz', port: adminPort }, timeoutSeconds: 5 }
          ]
        }
      ]
      volumes: [
        {
          name: 'config'
          storageType: 'Secret'
          secrets: concat(
            [{ secretRef: 'config', path: 'dvgate.toml' }],
            map(vaultFiles, file => { secretRef: file, path: file })
          )
        }
      ]
    }
  }
  dependsOn: [mayPull, mayReadSecrets, storeSecret]
}

output url string = 'https://${gateway.properties.configuration.ingress.fqdn}'
