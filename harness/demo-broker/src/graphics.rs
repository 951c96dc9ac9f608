//! Grey-scale surfaces, which may lie on one another.

use std::fs::File;
use std::ops::Range;

use crate::channel::memory_file;
use crate::handles::Handles;
use crate::protocol::{GraphicsRequest, Handle, Rectangle, Refusal, Reply};

const MAX_SIDE: u16 = 128;

#[derive(Default)]
struct Surface {
    width: u16,
    height: u16,
    pixels: Vec<u8>,
    selection: Option<Rectangle>,
    placement: Option<Placement>,
}

#[derive(Clone, Copy)]
struct Placement {
    parent: Handle,
    x: u16,
    y: u16,
}

#[derive(Default)]
pub struct Graphics {
    surfaces: Handles<Surface>,
}

impl Graphics {
    /// Leaves in `attachment` a file to pass with the reply.
    pub fn handle(&mut self, request: GraphicsRequest, attachment: &mut Option<File>) -> Result<Reply, Refusal> {
        match request {
            GraphicsRequest::Create { width, height } => {
                let mut surface = Surface::default();
                surface.resize(width, height)?;
                return self.surfaces.insert(surface).map(Reply::Created);
            }
            GraphicsRequest::Resize { surface, width, height } => {
                self.surfaces.get_mut(surface)?.resize(width, height)?
            }
            GraphicsRequest::Fill { surface, area, shade } => self.surfaces.get_mut(surface)?.fill(area, shade)?,
            GraphicsRequest::Select { surface, area } => self.surfaces.get_mut(surface)?.select(area)?,
            GraphicsRequest::Export { surface } => {
                let pixels = self.surfaces.get(surface)?.copy_selection()?;
                *attachment = Some(memory_file(&pixels).map_err(|_| Refusal::OverQuota)?);
                return Ok(Reply::Exported { length: pixels.len() as u32 });
            }
            GraphicsRequest::Attach { surface, parent, x, y } => self.attach(surface, Placement { parent, x, y })?,
            GraphicsRequest::Locate { surface } => return self.locate(surface).map(|(x, y)| Reply::Position { x, y }),
            GraphicsRequest::Destroy { surface } => {
                if self.surfaces.any(|other| other.placement.is_some_and(|placement| placement.parent == surface)) {
                    return Err(Refusal::InUse);
                }
                self.surfaces.remove(surface)?;
            }
        }
        Ok(Reply::Done)
    }

    fn attach(&mut self, surface: Handle, placement: Placement) -> Result<(), Refusal> {
        let parent = self.surfaces.get(placement.parent)?;
        if placement.x >= parent.width || placement.y >= parent.height {
            return Err(Refusal::OutOfBounds);
        }
        // Planted bug 4: this refuses only the shortest of cycles.
        if placement.parent == surface {
            return Err(Refusal::InUse);
        }
        self.surfaces.get_mut(surface)?.placement = Some(placement);
        Ok(())
    }

    #[inline(never)]
    fn locate(&self, surface: Handle) -> Result<(u16, u16), Refusal> {
        let Some(placement) = self.surfaces.get(surface)?.placement else { return Ok((0, 0)) };
        let (x, y) = self.locate(placement.parent)?;
        x.checked_add(placement.x).zip(y.checked_add(placement.y)).ok_or(Refusal::OutOfBounds)
    }
}

impl Surface {
    fn resize(&mut self, width: u16, height: u16) -> Result<(), Refusal> {
        if !(1..=MAX_SIDE).contains(&width) || !(1..=MAX_SIDE).contains(&height) {
            return Err(Refusal::OutOfBounds);
        }
        // Planted bug 3: the selection outlives the size that it was checked against.
        (self.width, self.height) = (width, height);
        self.pixels = vec![0; usize::from(width) * usize::from(height)];
        Ok(())
    }

    #[inline(never)]
    fn fill(&mut self, area: Rectangle, shade: u8) -> Result<(), Refusal> {
        // Planted bug 1: the sums wrap.
        if area.x.wrapping_add(area.width) > self.width || area.y.wrapping_add(area.height) > self.height {
            return Err(Refusal::OutOfBounds);
        }
        for row in rows(area, self.width) {
            self.pixels[row].fill(shade);
        }
        Ok(())
    }

    fn select(&mut self, area: Rectangle) -> Result<(), Refusal> {
        if area.x.saturating_add(area.width) > self.width || area.y.saturating_add(area.height) > self.height {
            return Err(Refusal::OutOfBounds);
        }
        self.selection = (area.width > 0 && area.height > 0).then_some(area);
        Ok(())
    }

    #[inline(never)]
    fn copy_selection(&self) -> Result<Vec<u8>, Refusal> {
        let mut copy = Vec::new();
        for row in rows(self.selection.ok_or(Refusal::NothingSelected)?, self.width) {
            copy.extend_from_slice(&self.pixels[row]);
        }
        Ok(copy)
    }
}

/// Where each row of `area` lies among pixels that are `stride` to a row.
fn rows(area: Rectangle, stride: u16) -> impl Iterator<Item = Range<usize>> {
    let [x, y, width, height, stride] = [area.x, area.y, area.width, area.height, stride].map(usize::from);
    (y..y + height).map(move |row| row * stride + x..row * stride + x + width)
}
