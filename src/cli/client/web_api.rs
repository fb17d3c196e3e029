//! The parts of a path that leads to the Web API.

const MARK: &str = "/api/data/";

#[derive(Debug, Clone)]
pub struct WebApiUrl {
    /// Such as `/crm/api/data/v9.2/`.
    pub root: String,
    /// Such as `accounts`.
    pub set: String,
    /// Such as `(…)/name`.
    pub rest: String,
}

impl WebApiUrl {
    pub fn of(path: &str) -> Option<Self> {
        let version = path.to_ascii_lowercase().find(MARK)? + MARK.len();
        let (root, resource) = path.split_at(version + path[version..].find('/')? + 1);
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let end = resource.find(|it| !is_name(it)).unwrap_or(resource.len());
        Some(Self {
            root: root.to_owned(),
            set: resource[..end].to_owned(),
            rest: resource[end..].trim_end_matches('/').to_owned(),
        })
    }

    /// Functions, actions and the metadata have capital letters.
    pub fn starts_at_table(&self) -> bool {
        !self.set.is_empty() && !self.set.contains(char::is_uppercase)
    }

    pub fn is_whole_table(&self) -> bool {
        self.starts_at_table() && self.rest.is_empty()
    }
}
