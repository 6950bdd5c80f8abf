//! What one component needs, in a form that every runtime can satisfy.

use super::{Artifacts, Binary, Error, Preview, Program, Request};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    /// For [`Program::SIMULATOR`] with no location, the launcher.
    pub request: Request,
    /// The image that the user named. Never a derived default.
    pub image: Option<String>,
    /// The user's `*ImagePrefix` value: a mirror of the official registry.
    pub image_prefix: Option<String>,
    /// The component runs commands, so an image built for it carries a shell and some tools.
    pub shell: bool,
}

impl From<Request> for Need {
    fn from(request: Request) -> Self {
        Self {
            request,
            image: None,
            image_prefix: None,
            shell: false,
        }
    }
}

impl Need {
    /// The simulator, as the launcher unless a location or image is set afterwards.
    pub fn simulator() -> Self {
        Request::new(Program::SIMULATOR, env!("CARGO_PKG_VERSION")).into()
    }

    /// The user's image or else the official one. The simulator has no official one.
    pub fn image_name(&self) -> Result<Option<String>, Error> {
        match self.named_image() {
            Some(image) => Ok(Some(image.to_owned())),
            None => self.request.official_image(self.image_prefix.as_deref()),
        }
    }

    pub(crate) fn named_image(&self) -> Option<&str> {
        self.image.as_deref().filter(|image| !image.is_empty())
    }
}

impl Artifacts {
    /// The launcher, if that is what `request` asks for.
    pub(super) fn launcher_for(&self, request: &Request) -> Result<Option<Preview>, Error> {
        if request.program != Program::SIMULATOR || request.explicit().is_some() {
            return Ok(None);
        }
        let unavailable = || Error::Unavailable {
            wanted: "the simulator".to_owned(),
            tried: vec!["launcher: none was given".to_owned()],
            hint: format!(
                "give the path of kwokctl, or set {}",
                request.program.variable
            ),
        };
        let binary = Binary {
            path: self.launcher.clone().ok_or_else(unavailable)?,
            version: Some(request.release_version()?),
        };
        Ok(Some(Preview {
            binary,
            fetch: None,
        }))
    }
}
