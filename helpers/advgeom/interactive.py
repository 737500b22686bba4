"""Figures that the reader drives. Python computes every state, and the browser shows one."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import vl_convert

MIME_TYPE = "application/vnd.vegalite.v5+json"  # the newest that JupyterLab draws
WIDTH = 270  # in pixels, so that the axes too fit a phone. The site enlarges it on a desktop
DECIMALS = 6  # a slider's position is a decimal, which must equal the number in the data
LINE_HEIGHT = 15
SHAPES = ["circle", "triangle", "square"]


@dataclass(frozen=True)
class Control:
    """A slider or a menu. Make one with :func:`slider` or :func:`menu`."""

    values: list[Any]
    start: Any
    binding: alt.BindRange | alt.BindRadioSelect


def slider(label: str, values: Iterable[float], start: float) -> Control:
    """Return a slider over evenly spaced, increasing values."""
    positions = np.round(list(values), DECIMALS).tolist()
    steps = np.unique(np.diff(positions).round(DECIMALS))
    if len(steps) != 1 or steps[0] <= 0:
        raise ValueError("a slider's values must increase in equal steps")
    if start not in positions:
        raise ValueError(f"start must be one of the slider's values, not {start!r}")
    binding = alt.binding_range(min=positions[0], max=positions[-1], step=steps[0], name=label)
    return Control(positions, start, binding)


def menu(label: str, options: Iterable[str]) -> Control:
    """Return a menu, which starts at its first option."""
    listed = list(options)
    return Control(listed, listed[0], alt.binding_select(options=listed, name=label))


def styled(column: str, colours: Mapping[str, str]) -> tuple[alt.Color, alt.Shape]:
    """Give each value of a column a colour and a shape, which stay the same in every state."""
    values = list(colours)
    return (
        alt.Color(column).scale(domain=values, range=list(colours.values())),
        alt.Shape(column).scale(domain=values, range=SHAPES[: len(values)]),
    )


class Explorer:
    """Layers of an Altair chart, under some controls and a few lines of text.

    A layer whose table has a column with a control's name shows only the rows with that control's
    value. A notebook that cannot draw it shows a picture of its first state.

    Args:
        layers: Charts of DataFrames, drawn over one another.
        controls: By the name of their column.
        says: From the controls' values, as keywords, to the lines that stand above the chart.
        description: What a reader who cannot see it is told.
    """

    def __init__(
        self,
        *layers: alt.Chart,
        controls: Mapping[str, Control],
        says: Callable[..., list[str]],
        description: str,
        height: int = 200,
    ) -> None:
        parameters = {
            name: alt.param(name=name, value=control.start, bind=control.binding)
            for name, control in controls.items()
        }
        shown = [_filtered(layer, parameters) for layer in (*layers, _text(controls, says))]
        self.chart = (
            alt.layer(*shown, width=WIDTH, height=height, description=description)
            .add_params(*parameters.values())
            .configure(background="white", padding=8)
            .configure_view(stroke=None)
            .configure_axis(grid=False, labelFontSize=11, titleFontSize=12, titleFontWeight=400)
            .configure_legend(orient="bottom", title=None, labelFontSize=11, labelLimit=WIDTH)
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        with alt.data_transformers.disable_max_rows():
            specification = self.chart.to_dict()
        del specification["$schema"]  # it names a newer version than the type does
        return {
            MIME_TYPE: specification,
            "image/png": vl_convert.vegalite_to_png(specification, scale=1.5),
            "text/plain": self.chart.description,
        }


def _text(controls: Mapping[str, Control], says: Callable[..., list[str]]) -> alt.Chart:
    """Return a layer with what the figure says in each of its states."""
    values = itertools.product(*(control.values for control in controls.values()))
    states = [dict(zip(controls, state, strict=True)) for state in values]
    texts = [says(**state) for state in states]
    table = pd.DataFrame(states).assign(says=["\n".join(lines) for lines in texts])
    top = -LINE_HEIGHT * (max(map(len, texts)) + 0.5)
    return (
        alt.Chart(table, name="says")
        .mark_text(
            x=-20,
            y=top,
            align="left",
            baseline="top",
            fontSize=12,
            lineBreak="\n",
            lineHeight=LINE_HEIGHT,
        )
        .encode(text="says:N")
    )


def _filtered(layer: alt.Chart, parameters: Mapping[str, alt.Parameter]) -> alt.Chart:
    layer = layer.properties(data=layer.data.round(DECIMALS))
    for name, parameter in parameters.items():
        if name in layer.data:
            layer = layer.transform_filter(alt.datum[name] == parameter)
    return layer
