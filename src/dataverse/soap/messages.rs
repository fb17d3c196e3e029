//! What the service's messages do, by their names. Nothing on the wire marks a read.

use std::collections::HashSet;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Read,
    /// Writes one record or relationship.
    Record,
    /// `CreateMultiple` and its kin.
    Bulk,
    /// Runs other requests, each by itself.
    Multiple,
    /// Runs other requests, all or none.
    Transaction,
    /// Everything else, which may do anything.
    Other,
}

/// What follows `Retrieve` in the SDK's own messages. A custom one can start with that word too.
const RETRIEVED: &str = "
    AadUserPrivileges AadUserRoles AadUserSetOfPrivilegesByIds AadUserSetOfPrivilegesByNames
    AbsoluteAndSiteCollectionUrl ActivePath AllChildUsersSystemUser AllEntities
    AllManagedProperties AllOptionSets AnalyticsStoreDetails AppComponents ApplicationRibbon
    Attribute AttributeChangeHistory AuditDetails AuditPartitionList AvailableLanguages
    BusinessHierarchyBusinessUnit ByGroupResource ByResourceResourceGroup ByResourcesService
    ByTopIncidentProductKbArticle ByTopIncidentSubjectKbArticle ChannelAccessProfilePrivileges
    CurrentOrganization DataEncryptionKey DependenciesForDelete DependenciesForUninstall
    DependentComponents DeploymentLicenseType DeprovisionedLanguages Duplicates Entity
    EntityChanges EntityKey EntityRibbon ExchangeAppointments ExchangeRate FeatureControlSetting
    FeatureControlSettings FeatureControlSettingsByNamespace FilteredForms FormXml
    FormattedImportJobResults InstalledLanguagePackVersion InstalledLanguagePacks LicenseInfo
    LocLabels MailboxTrackingFolders ManagedProperty MembersBulkOperation MembersTeam
    MetadataChanges MissingComponents MissingDependencies Multiple OptionSet OrganizationInfo
    OrganizationResources ParentGroupsResourceGroup ParsedDataImportFile PersonalWall
    PrincipalAccess PrincipalAccessInfo PrincipalAttributePrivileges
    PrincipalSyncAttributeMappings PrivilegeSet ProcessInstances ProductProperties
    ProvisionedLanguagePackVersion ProvisionedLanguages RecordChangeHistory RecordWall
    Relationship RequiredComponents RolePrivilegesRole SharedLinks SharedPrincipalsAndAccess
    SubGroupsResourceGroup SubsidiaryTeamsBusinessUnit SubsidiaryUsersBusinessUnit
    TeamPrivileges TeamsSystemUser TimelineWallRecords Timestamp TotalRecordCount Unpublished
    UnpublishedMultiple UserLicenseInfo UserPrivilegeByPrivilegeId UserPrivilegeByPrivilegeName
    UserPrivileges UserQueues UserSetOfPrivilegesByIds UserSetOfPrivilegesByNames
    UserSettingsSystemUser UsersPrivilegesThroughTeams Version";

impl Message {
    pub fn named(name: &str) -> Self {
        static KNOWN: LazyLock<HashSet<&str>> =
            LazyLock::new(|| RETRIEVED.split_whitespace().collect());
        match name {
            "Create" | "Update" | "Upsert" | "Delete" | "Associate" | "Disassociate" => {
                Self::Record
            }
            "CreateMultiple" | "UpdateMultiple" | "UpsertMultiple" | "DeleteMultiple" => Self::Bulk,
            "ExecuteMultiple" => Self::Multiple,
            "ExecuteTransaction" => Self::Transaction,
            "Retrieve"
            | "WhoAmI"
            | "ExecuteFetch"
            | "ExecuteByIdSavedQuery"
            | "ExecuteByIdUserQuery"
            | "FetchXmlToQueryExpression"
            | "QueryExpressionToFetchXml"
            | "InitializeFileBlocksDownload"
            | "InitializeAnnotationBlocksDownload"
            | "InitializeAttachmentBlocksDownload"
            | "DownloadBlock" => Self::Read,
            _ => match name.strip_prefix("Retrieve") {
                Some(what) if KNOWN.contains(what) => Self::Read,
                _ => Self::Other,
            },
        }
    }
}
