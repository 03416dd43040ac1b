//! Making and revoking tokens. The core sees only their hashes.

use crate::model::{Grant, Role, Token};
use crate::refusal::{Result, quoted, refuse};
use crate::request::NewToken;
use crate::table::not_found;
use crate::{Actor, Digest, Name, ProjectId, State, TokenId, Txn};
use jiff::SignedDuration;
use std::sync::Arc;

const DEFAULT_LIFETIME_S: u32 = 90 * 86_400;

/// The tokens that `serve` keeps for itself.
#[derive(Clone, Copy, Debug)]
pub enum Credential {
    Operator,
    Provisioner,
}

fn project_of(grant: Grant) -> Option<ProjectId> {
    if let Grant::Project { project, .. } = grant { Some(project) } else { None }
}

impl Actor {
    /// Whether it may list and revoke a token.
    pub fn manages(&self, token: &Token) -> bool {
        token.id == self.token.id
            || self.is_operator()
            || match token.grant {
                Grant::User { user } => self.user.as_ref().is_some_and(|own| own.id == user),
                Grant::Project { project, .. } => self.role_in(project) == Some(Role::Admin),
                Grant::Operator | Grant::Provisioner => false,
            }
    }
}

impl State {
    pub fn find_token(&self, actor: &Actor, reference: &str) -> Result<Arc<Token>> {
        let managed = |token: &&Arc<Token>| actor.manages(token);
        match self.tokens.matching(reference).into_iter().filter(managed).collect::<Vec<_>>().as_slice() {
            [token] => Ok(Arc::clone(token)),
            [] => not_found("token", reference, self.tokens.iter().filter(managed).map(|token| token.name.as_str())),
            _ => refuse!(
                Invalid,
                "several tokens are called {}; use the id from `rackshare token list`",
                quoted(reference)
            ),
        }
    }

    /// Whether what the token grants still exists, and whoever made it still could.
    pub(crate) fn is_founded(&self, token: &Token) -> bool {
        let exists = match token.grant {
            Grant::User { user } => self.users.get(user).is_some(),
            Grant::Project { project, .. } => self.projects.get(project).is_some(),
            Grant::Operator | Grant::Provisioner => true,
        };
        let sponsored = |sponsor| {
            self.users.get(sponsor).is_some_and(|sponsor| match token.grant {
                _ if sponsor.operator => true,
                Grant::User { user } => user == sponsor.id,
                Grant::Project { project, .. } => sponsor.roles.get(&project) == Some(&Role::Admin),
                Grant::Operator | Grant::Provisioner => false,
            })
        };
        exists && token.sponsor.is_none_or(sponsored)
    }
}

impl Txn<'_> {
    fn grant_for(&self, actor: &Actor, request: &NewToken) -> Result<Grant> {
        let for_project = request.project.is_some() || request.role.is_some();
        match (for_project, request.user.as_deref(), request.operator, request.provisioner) {
            (_, None, false, false) => {
                if request.project.is_none() && actor.scope.is_none() && actor.is_operator() {
                    refuse!(Invalid, "say whom the token is for: --project, --user, --operator or --provisioner");
                }
                let project = self.home(actor, request.project.as_deref(), Role::Admin)?.id;
                Ok(Grant::Project { project, role: request.role.unwrap_or(Role::Admin) })
            }
            (false, Some(user), false, false) => match &actor.user {
                Some(own) if own.name.as_str() == user => Ok(Grant::User { user: own.id }),
                _ => actor.require_operator().and_then(|()| Ok(Grant::User { user: self.users.find(user)?.id })),
            },
            (false, None, true, false) => actor.require_operator().map(|()| Grant::Operator),
            (false, None, false, true) => actor.require_operator().map(|()| Grant::Provisioner),
            _ => refuse!(
                Invalid,
                "a token is for just one of a project (with a role), a user, an operator or a provisioner"
            ),
        }
    }

    pub fn create_token(&mut self, actor: &Actor, request: &NewToken, digest: Digest) -> Result<Arc<Token>> {
        let grant = self.grant_for(actor, request)?;
        // A provisioner's would otherwise stop every boot at a date that nobody chose.
        let lifetime = request.lifetime_s.or((grant != Grant::Provisioner).then_some(DEFAULT_LIFETIME_S));
        if lifetime == Some(0) {
            refuse!(Invalid, "a token's lifetime is at least a second");
        }
        let asked = lifetime.map(|seconds| self.now + SignedDuration::from_secs(seconds.into()));
        let limit = actor.token.expires.filter(|_| !actor.is_operator());
        let id: TokenId = self.fresh();
        let name = match &request.name {
            Some(name) => Name::parse(name)?,
            None => Name::joined(&id.to_string()[28..], ""),
        };
        let expires = asked.into_iter().chain(limit).min();
        self.log(
            project_of(grant),
            "token.create",
            &name,
            expires.map_or(id.to_string(), |at| format!("{id}, until {at:.0}")),
        );
        Ok(self.put(Token {
            id,
            name,
            digest,
            grant,
            created: self.this_second(),
            expires,
            sponsor: actor.user.as_ref().map(|user| user.id).or(actor.token.sponsor),
            local: false,
        }))
    }

    /// The site's own token of this kind. One that was revoked is replaced by another.
    pub fn local_token(&mut self, credential: Credential, digest: impl FnOnce(TokenId) -> Digest) -> TokenId {
        let (grant, name) = match credential {
            Credential::Operator => (Grant::Operator, "local-operator"),
            Credential::Provisioner => (Grant::Provisioner, "local-provisioner"),
        };
        let name = Name::joined(name, "");
        if let Some(token) = self.tokens.named(&name).find(|token| token.local) {
            return token.id;
        }
        let id = self.fresh();
        self.log(None, "token.create", &name, id);
        let created = self.this_second();
        self.put(Token { id, name, digest: digest(id), grant, created, expires: None, sponsor: None, local: true });
        id
    }

    pub fn revoke_token(&mut self, actor: &Actor, reference: &str) -> Result<()> {
        let token = self.find_token(actor, reference)?;
        self.revoke(&token, "");
        Ok(())
    }

    pub(super) fn revoke_baseless_tokens(&mut self) {
        self.rotate_baseless_bmcs();
        let baseless: Vec<_> = self.tokens.iter().filter(|token| !self.is_founded(token)).cloned().collect();
        baseless.iter().for_each(|token| self.revoke(token, ": its user, project or maker lost the right to it"));
    }

    fn revoke(&mut self, token: &Token, why: &str) {
        self.remove::<Token>(token.id);
        self.log(project_of(token.grant), "token.revoke", &token.name, format!("{}{why}", token.id));
    }
}
