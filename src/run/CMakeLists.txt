lockstep_wing(run USES base options LINKS ZLIB::ZLIB lockstep_libzip)
lockstep_folders(lockstep_run io weights checkpoints files directory loggers mlflow mlflow/model
                 report terminal)

include(report/page/embed.cmake)
lockstep_embed_page(page_source)
include(mlflow/model/embed.cmake)
lockstep_embed_loader(loader_source)
target_sources(lockstep_run PRIVATE ${page_source} ${loader_source})
