"""`wsseg report`."""

from argparse import Namespace


def run_report_command(arguments: Namespace) -> None:
    """Combine the results of crossval on several data sets into one table, with each method's mean rank."""
    from wsseg.evaluation.tables import format_tables
    from wsseg.report.ranking import Ranking, write_ranking

    ranking = Ranking.from_directories(arguments.directories)
    page_path = write_ranking(ranking, arguments.out)
    print(format_tables(ranking.format_table()), *ranking.notices, f"The report: {page_path}", sep="\n")
