"""What foresters call their columns, in lower case and without accents, spaces or units."""

# Keyed by the setting that overrides the search.
USUAL_NAMES = {
    "plot": (
        *("plot", "plotid", "idplot", "plotno", "plotnumber", "plotcode", "plotname"),
        *("parcela", "parc", "idparcela", "numparcela", "noparcela", "codparcela", "ua"),
    ),
    "stratum": ("stratum", "strata", "estrato"),
    "plot_area": (
        *("plotarea", "plotsize", "areaplot"),
        *("areaparcela", "areadaparcela", "areaparcel", "areaparc"),
    ),
    "diameter": ("dbh", "diameter", "diam", "d130", "dap", "diametro"),
    "circumference": ("cbh", "gbh", "girth", "circumference", "cap", "circunferencia"),
    "height": (
        *("height", "totalheight", "treeheight", "h", "ht", "th", "htot"),
        *("altura", "alturatotal", "alt"),
    ),
    "status": (
        *("status", "obs", "code", "category", "condition"),
        *("observacao", "observacoes", "codigo", "categoria", "cat", "qualidade", "situacao"),
    ),
    "tree_volume": ("volume", "vol", "treevolume", "volumetotal"),
}
# Plot numbers often start again in each of these.
ENCLOSING_NAMES = (
    *("farm", "project", "site", "stand", "standid", "compartment", "block"),
    *("fazenda", "projeto", "talhao", "bloco", "year", "census", "ano", "medicao"),
)
DATE_NAMES = (
    *("date", "measurementdate", "inventorydate", "surveydate", "year"),
    *("data", "datamedicao", "datademedicao", "datadamedicao", "datarealiz", "ano"),
)
# Both the codes of a status column and the names of a column of yes and no.
MARK_WORDS = {
    "dominant": ("dominant", "dominante", "dom"),
    "dead": ("dead", "snag", "morta", "morto", "seca"),
}
LIVING_CODES = ("l", "a", "live", "alive", "living")
YES = ("1", "true", "t", "yes", "y", "x", "sim", "s", "verdadeiro", "v", "d")
