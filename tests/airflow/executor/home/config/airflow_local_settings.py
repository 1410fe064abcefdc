def dag_policy(dag):
    dag.doc_md = "seen by the cluster policy"
