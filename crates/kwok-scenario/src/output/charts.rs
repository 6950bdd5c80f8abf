//! Charts as SVG. Their size depends on neither the number of jobs nor that of nodes.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::table::number;
use crate::measure::NodeRow;

const WIDTH: u32 = 960;
const FONT: (&str, u32) = ("sans-serif", 16);
/// Told apart with the common kinds of colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(60, 60, 60),
];
const GRID: RGBColor = RGBColor(228, 228, 228);
const ABSENT: RGBColor = RGBColor(200, 60, 50);

type Drawn = Result<(), Box<dyn std::error::Error>>;

pub(super) fn colour(variant: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[variant % COLOURS.len()];
    format!("rgb({red},{green},{blue})")
}

/// The unit in which a time up to `seconds` reads best, and its length.
fn unit(seconds: f64) -> (&'static str, f64) {
    let units = [("days", 86400.0), ("hours", 3600.0), ("minutes", 60.0)];
    let mut fitting = units
        .into_iter()
        .filter(|(_, length)| seconds >= 3.0 * length);
    fitting.next().unwrap_or(("seconds", 1.0))
}

fn svg(
    height: u32,
    draw: impl FnOnce(&DrawingArea<SVGBackend<'_>, Shift>) -> Drawn,
) -> Option<String> {
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        draw(&area).ok()?;
        area.present().ok()?;
    }
    Some(text)
}

/// A line for each variant, over seconds. `top` is the end of the upright axis, if that is fixed.
pub(super) fn lines(
    series: &[Vec<(f64, f64)>],
    (across, upright): (&str, &str),
    top: Option<f64>,
) -> Option<String> {
    let most = |get: fn(&(f64, f64)) -> f64| series.iter().flatten().map(get).fold(1.0, f64::max);
    let (end, top) = (
        most(|point| point.0),
        top.unwrap_or(most(|point| point.1) * 1.05),
    );
    let (unit, length) = unit(end);
    svg(260, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..end / length, 0.0..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .y_labels(6)
            .label_style(FONT)
            .x_label_formatter(&|value| number(*value))
            .y_label_formatter(&|value| number(*value))
            .x_desc(format!("{across} ({unit})"))
            .y_desc(upright)
            .draw()?;
        for (variant, points) in series.iter().enumerate() {
            let points = points
                .iter()
                .map(|(time, value)| (time / length, value.min(top)));
            chart.draw_series(LineSeries::new(
                points,
                COLOURS[variant % COLOURS.len()].stroke_width(2),
            ))?;
        }
        Ok(())
    })
}

/// A row for each group of nodes, from white for idle to blue for full, and red for absent.
pub(super) fn nodes(rows: &[NodeRow], end: f64) -> Option<String> {
    let (unit, length) = unit(end);
    let count = rows.len().max(1);
    let row_height = (320 / count as u32).clamp(6, 28);
    svg(row_height * count as u32 + 66, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(150)
            .build_cartesian_2d(0.0..end.max(1.0) / length, 0.0..count as f64)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .y_labels(0)
            .label_style(FONT)
            .x_label_formatter(&|value| number(*value))
            .x_desc(format!("Time ({unit})"))
            .draw()?;
        for (index, row) in rows.iter().enumerate() {
            let upper = (count - index) as f64;
            let stretches: Vec<_> = row.cells.chunk_by(|a, b| shade(a) == shade(b)).collect();
            let ends = stretches
                .iter()
                .skip(1)
                .map(|cells| cells[0].0)
                .chain([end]);
            chart.draw_series(stretches.iter().zip(ends).map(|(cells, until)| {
                let corners = [(cells[0].0 / length, upper), (until / length, upper - 1.0)];
                Rectangle::new(corners, shade(&cells[0]).filled())
            }))?;
            if index % 18u32.div_ceil(row_height) as usize == 0 {
                let (_, y) = chart.backend_coord(&(0.0, upper - 0.5));
                let name: String = row.first.chars().take(22).collect();
                area.draw(&Text::new(name, (4, y - 6), FONT.into_font()))?;
            }
        }
        Ok(())
    })
}

fn shade(&(_, busy, absent): &(f64, f64, f64)) -> RGBColor {
    let mix = |from: RGBColor, to: RGBColor, share: f64| {
        let share = (share.clamp(0.0, 1.0) * 10.0).round() / 10.0;
        let part =
            |from: u8, to: u8| (f64::from(from) + (f64::from(to) - f64::from(from)) * share) as u8;
        RGBColor(part(from.0, to.0), part(from.1, to.1), part(from.2, to.2))
    };
    mix(
        mix(RGBColor(246, 248, 250), RGBColor(8, 64, 129), busy),
        ABSENT,
        absent,
    )
}
