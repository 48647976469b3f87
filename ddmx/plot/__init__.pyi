from .style import panels as panels
